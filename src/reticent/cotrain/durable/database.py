"""A SQLite file that one process holds at a time, and whose writes are durable on return."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reticent.errors import InputError
from reticent.store.atomic import state_folder
from reticent.store.documents import FORMAT_VERSION, damaged


class Database:
    """The lock is SQLite's own, so it ends with the process, however that dies."""

    def __init__(self, path: Path, tables: Sequence[str]) -> None:
        self._path = path
        state_folder(path.parent)
        if not path.exists():  # Closing any handle on the file would drop this process's lock.
            path.touch(0o600)
        # SQLite would take an empty file for a new one. A party writes nothing else before it.
        elif not path.stat().st_size and any(
            not other.name.startswith(path.name) for other in path.parent.iterdir()
        ):
            raise damaged(path, "it is empty")
        self._db = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(tables)
        except BaseException:
            self.close()
            raise

    def run(self, statement: str, *values: object) -> list[Any]:
        """One statement, which is one transaction."""
        with self._explained():
            return self._db.execute(statement, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """The first cell of the answer, or None."""
        return next((row[0] for row in self.run(query, *values)), None)

    def close(self) -> None:
        self._db.close()

    def _prepare(self, tables: Sequence[str]) -> None:
        self.run("PRAGMA locking_mode = EXCLUSIVE")
        self.run("PRAGMA synchronous = EXTRA")
        self.run("BEGIN EXCLUSIVE")
        version = self.value("PRAGMA user_version")
        if version == 0:
            for table in tables:
                self.run(f"CREATE TABLE {table}")
            self.run(f"PRAGMA user_version = {FORMAT_VERSION}")
        elif version != FORMAT_VERSION:
            raise InputError(
                f"{self._path} has format version {version}, and this Reticent reads version "
                f"{FORMAT_VERSION}. Upgrade Reticent."
            )
        self.run("COMMIT")
        # SQLite would read what is missing of a last page as zeros.
        if self._path.stat().st_size % self.value("PRAGMA page_size"):
            raise damaged(self._path, "its last page is cut short")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"Another process is using the state folder {self._path.parent}. Stop it, or "
                    "give each party a --state of its own."
                ) from error
            raise InputError(
                f"Cannot use {self._path} ({error}). Check the disk and the file."
            ) from error
