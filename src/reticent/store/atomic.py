"""Files and folders that appear whole or not at all, and replace nothing unasked."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reticent.errors import InputError


def check_free(path: str | Path, force: bool) -> None:
    """Refuses an output that may not be written. Call it before long work."""
    path = Path(path)
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{parent} is not a folder that you can write to. Choose another output.")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if path.is_dir() and not _is_our_output(path):
        raise InputError(
            f"{path} already exists and holds files that Reticent did not write, which even "
            "--force does not delete. Choose a new or empty folder."
        )
    if not force:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --force.")


def write_file(
    path: str | Path, data: bytes | str, *, force: bool = False, secret: bool = False
) -> None:
    """Writes a file durably. A secret one is never readable by others, even while half written."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    check_free(path, force)
    target = Path(path).resolve()
    staging = _beside(target)
    try:
        staging.touch(0o600 if secret else 0o666, exist_ok=False)
        staging.write_bytes(data.encode() if isinstance(data, str) else data)
        _flush(staging)
        staging.replace(target)
        _flush(target.parent)
    finally:
        staging.unlink(missing_ok=True)


@contextmanager
def new_folder(path: str | Path, *, force: bool = False) -> Iterator[Path]:
    """Yields an empty folder, which takes the name `path` if the block succeeds."""
    if Path(path).is_file():
        raise InputError(f"{path} is a file. Give the name of a folder.")
    check_free(path, force)
    target = Path(path).resolve()
    staging = _beside(target)
    staging.mkdir()
    try:
        yield staging
        for written in (*staging.rglob("*"), staging):
            _flush(written)
        check_free(path, force)
        _swap_in(staging, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def state_folder(path: str | Path) -> Path:
    """Makes, or takes over, a folder for secrets that only its owner can enter."""
    path = Path(path)
    if path.is_file():
        raise InputError(f"{path} is a file. Give --state the name of a folder.")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


def _is_our_output(folder: Path) -> bool:
    if any(b'"format_version"' in file.read_bytes() for file in folder.glob("*.json")):
        return True
    return all(entry.is_dir() and _is_our_output(entry) for entry in folder.iterdir())


def _beside(target: Path) -> Path:
    """An unused name on the target's file system, where a rename is atomic."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{target.name}.{secrets.token_hex(6)}.tmp")


def _swap_in(staging: Path, target: Path) -> None:
    # A rename cannot replace a folder that has files, so the old one steps aside first.
    previous = _beside(target)
    try:
        if target.exists():
            target.rename(previous)
        staging.rename(target)
    except BaseException:
        if previous.exists() and not target.exists():
            previous.rename(target)
        raise
    _flush(target.parent)
    shutil.rmtree(previous, ignore_errors=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
