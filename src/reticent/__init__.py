"""Private training, federated co-training and encrypted inference."""

from importlib import import_module

__all__ = ["cotrain", "dp", "load", "secure"]


def __getattr__(name: str) -> object:
    # Importing on first use keeps `import reticent` instant and torch out of a client.
    if name == "load":
        return import_module("reticent.nets.predictors").load
    if name in __all__:
        return import_module(f"reticent.{name}")
    raise AttributeError(f"module 'reticent' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
