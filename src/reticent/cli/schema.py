"""`reticent schema`: a first draft of a schema, from a file."""

from pathlib import Path
from typing import Annotated

import typer

from reticent.cli.common import Debug, Force, Json, command, console, print_facts
from reticent.cli.options import Label


def schema(
    file: Annotated[str, typer.Argument(help="A table, an .npz file or a folder of images.")],
    out: Annotated[Path, typer.Option(metavar="FILE.toml", help="Where to write the draft.")],
    label: Label = None,
    force: Force = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Draft a schema to edit. Its ranges and categories come from the file."""
    with command(as_json, debug) as result:
        from reticent.data.schema_draft import WARNING, draft_schema, to_toml
        from reticent.store.atomic import check_free, write_file

        check_free(out, force)
        draft, rows = draft_schema(file, label)
        write_file(out, to_toml(draft), force=force)
        console(stderr=True).print(f"warning: {WARNING}")
        result.update(out=str(out), rows=rows, label=draft.label, inputs=len(draft.inputs()))
        print_facts(result)
        result["schema"] = draft.to_json()
