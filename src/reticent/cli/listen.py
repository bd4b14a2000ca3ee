"""The options of the commands that listen for connections."""

from pathlib import Path
from typing import Annotated

import typer

State = Annotated[
    Path, typer.Option("--state", help="The server's secret folder: keys, invitations, quotas.")
]
Host = Annotated[str, typer.Option("--host", help="The interface to listen on.")]
Port = Annotated[
    int | None,
    typer.Option(
        "--port", min=0, max=65535, help="Default: the one last used with --state, or a free one."
    ),
]
PublicAddress = Annotated[
    str | None,
    typer.Option("--address", metavar="HOST:PORT", help="The address to put in invitations."),
]
Cert = Annotated[
    Path | None, typer.Option("--cert", help="Your own certificate, in PEM. Default: self-signed.")
]
Key = Annotated[Path | None, typer.Option("--key", help="The certificate's private key, in PEM.")]
