"""What every command shares: the output options, printing, progress bars and exit statuses."""

import errno
import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from reticent.errors import InputError, PeerError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite an existing output.")]


def console(*, stderr: bool = False) -> Console:
    """A console on which users' text stays text."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_facts(facts: Mapping[str, object]) -> None:
    """Prints a table of two columns, names and values."""
    table = Table(show_header=False, box=None, pad_edge=False)
    for name, value in facts.items():
        table.add_row(name, str(value))
    console().print(table, soft_wrap=False)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of (done, total) that moves a bar on standard error."""
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn()
    screen = console(stderr=True)
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=screen,
        transient=True,
        disable=not screen.is_terminal,
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)  # Looked up each time: a progress bar moves it.


@contextmanager
def show_log(debug: bool) -> Iterator[None]:
    """Prints what a long-running party has to tell on standard error."""
    logger, handler = logging.getLogger("reticent"), _LogHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    level = logger.level
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    console(stderr=True).print(f"warning: {message}")


def _explained(error: Exception) -> str:
    if not isinstance(error, OSError) or error.filename is None:
        return str(error)
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Make room, and run the command again" if full else "Check the path and its rights"
    return f"{error.filename}: {error.strerror}. {remedy}."


@contextmanager
def command(as_json: bool, debug: bool) -> Iterator[dict[str, Any]]:
    """Runs a command's body, which prints for people and fills the yielded dict for `--json`."""
    result: dict[str, Any] = {}
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield result
    except (InputError, OSError) as error:
        if debug:
            raise
        console(stderr=True).print(f"error: {_explained(error)}")
        raise typer.Exit(3 if isinstance(error, PeerError) else 2) from None
    if as_json:
        print(json.dumps(result, allow_nan=False))
