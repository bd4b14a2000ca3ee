"""One module a command: parse, call, print. Heavy imports wait until a command runs."""

import typer

from reticent.cli import (
    audit,
    cotrain,
    demo,
    invite,
    plan,
    predict,
    query,
    report,
    schema,
    serve,
    train,
)

app = typer.Typer(
    help="Private training, federated co-training and encrypted inference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They print local variables, which hold rows and keys.
)
app.command()(demo.demo)
app.command()(schema.schema)
app.command()(plan.plan)
app.command()(train.train)
app.add_typer(cotrain.app, name="cotrain")
app.command()(serve.serve)
app.add_typer(invite.app, name="invite")
app.command()(query.query)
app.command()(predict.predict)
app.command()(audit.audit)
app.command()(report.report)


def main() -> None:
    app(prog_name="reticent")
