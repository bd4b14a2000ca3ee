"""The Flower app. Its settings are the options of `cotrain coordinate` and `cotrain join`.

A site's come from its node's configuration alone, so whoever submits a run cannot change them.
"""

import json
import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import typer
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from reticent.cli.common import show_log
from reticent.cli.coordinate import coordinate, open_coordinator
from reticent.cli.join import join, site_job
from reticent.cotrain.durable.endings import end_coordinator
from reticent.cotrain.durable.ledger import Ledger
from reticent.cotrain.transports.flower import Relay, answer, discreetly
from reticent.errors import InputError

_HTTPS_ONLY = ("--host", "--port", "--address", "--cert", "--key", "--wait")
log = logging.getLogger(__name__)

server_app = ServerApp()
client_app = ClientApp()


@server_app.main()
def _coordinate(grid: Grid, context: Context) -> None:
    given = _parse(coordinate, context.run_config)
    with show_log(given["debug"]), open_coordinator(given) as (coordinator, job, output):
        relay = Relay(grid, coordinator)
        relay.hold_rounds()
        relay.see_off()
        log.info("%s", json.dumps(end_coordinator(coordinator, job, output)))


@client_app.train()
def _join(message: Message, context: Context) -> Message:
    def reply() -> Message:
        if not (name := str(context.node_config.get("site", ""))):
            raise InputError("The node's configuration lacks `site`, its name. Add it.")
        given = _parse(join, context.node_config, ["no invitation"])
        job, output = site_job(given)
        with closing(Ledger(Path(given["state"]))) as ledger:
            return answer(message, name, job, ledger, output)

    with show_log(debug=False):
        return discreetly(message, reply)


def _parse(
    command: Callable[..., None], config: Mapping[str, object], arguments: Sequence[str] = ()
) -> dict[str, Any]:
    """The command's options, from the setting that bears its name."""
    words = shlex.split(str(config.get(command.__name__, "")))
    if idle := [word for word in words if word.partition("=")[0] in _HTTPS_ONLY]:
        raise InputError(f"Under Flower, {idle[0]} does nothing. Leave it out.")
    parser = typer.Typer(add_completion=False)
    parser.command()(command)
    try:
        return typer.main.get_command(parser).make_context(None, [*arguments, *words]).params
    except click.UsageError as error:
        raise InputError(f"In the setting `{command.__name__}`: {error.format_message()}") from None
