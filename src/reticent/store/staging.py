"""Unfinished outputs, under hidden names beside their targets, where a rename is atomic.

A writer locks what it stages, and the system drops that lock however the writer dies. So anything
staged and unlocked was abandoned, and may hold secrets that nobody would think to delete.
"""

import fcntl
import hashlib
import os
import re
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_HIDDEN = re.compile(r"\.(?P<target>.+)\.reticent-[0-9a-f]{12}\.(?P<kind>tmp|old)", re.DOTALL)
# On a network file system, another machine's lock may not show here.
_THIS_HOST = "reticent-" + hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]


@contextmanager
def staged(target: Path, file_mode: int | None = None) -> Iterator[Path]:
    """Yields a new folder, or a file of that mode, and removes it unless it has been renamed."""
    path = _hidden_name(target, "tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if file_mode is None:
            path.mkdir()
        else:
            path.touch(file_mode, exist_ok=False)
        with _locked(path):
            yield path
    finally:
        _remove(path)


def swap_folders(staging: Path, target: Path) -> None:
    """Renames `staging` to `target`. What was there is left under the name `staging`."""
    if not target.exists():
        staging.rename(target)
        return
    # A rename cannot replace a folder that has files, so the old one steps aside first.
    previous = _hidden_name(target, "old")
    with _locked(target):
        try:
            target.rename(previous)
            staging.rename(target)
        finally:
            if previous.exists():
                previous.rename(staging if target.exists() else target)


def clear_abandoned(folder: Path) -> None:
    """Removes what killed writers left in a folder, and puts back what they had moved aside."""
    if any(map(_HIDDEN.fullmatch, folder.parts)):  # All in there is its one writer's.
        return
    for path in folder.glob(f".*.{_THIS_HOST}*"):
        if not (name := _HIDDEN.fullmatch(path.name)) or path.is_symlink():
            continue
        with suppress(OSError), _locked(path, wait=False) as abandoned:
            if not abandoned or path.stat().st_uid != os.getuid():
                continue
            if name["kind"] == "old" and not (folder / name["target"]).exists():
                path.rename(folder / name["target"])
            # An empty one may be so new that its writer has yet to lock it.
            elif any(path.iterdir()) if path.is_dir() else path.stat().st_size:
                _remove(path)


def _hidden_name(target: Path, kind: str) -> Path:
    return target.with_name(f".{target.name}.{_THIS_HOST}{secrets.token_hex(3)}.{kind}")


@contextmanager
def _locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock was had. Some network file systems have none to give."""
    descriptor, held = os.open(path, os.O_RDONLY | os.O_NONBLOCK), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        yield held
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
