"""Runs a command with Rust on its path: the machine's own, or one fetched as maturin does."""

import os
import shutil
import sys

if not shutil.which("cargo"):
    from puccinialin import setup_rust

    os.environ.update(setup_rust())
os.execvp(sys.argv[1], sys.argv[1:])
