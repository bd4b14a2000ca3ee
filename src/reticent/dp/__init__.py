"""Differentially private training with correlated noise."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reticent.dp.planning import plan
    from reticent.dp.trainer import Trainer
    from reticent.dp.users import LocalTraining

__all__ = ["LocalTraining", "Trainer", "plan"]

_HOMES = {"LocalTraining": "users", "Trainer": "trainer", "plan": "planning"}


def __getattr__(name: str) -> object:
    # Planning and accounting need no torch, which takes seconds to import.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
