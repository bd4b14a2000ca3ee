"""`reticent cotrain`: federated co-training."""

import typer

from reticent.cli import coordinate, join, simulate

app = typer.Typer(
    help="Train across sites that share only labels on a public pool.", no_args_is_help=True
)
app.command()(simulate.simulate)
app.command()(coordinate.coordinate)
app.command()(join.join)
