"""The built-in learners' names. Any other name is a Hugging Face encoder's."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reticent.errors import InputError

ESTIMATORS = ("tree", "forest", "xgboost", "rulefit")
NETWORKS = ("linear", "mlp", "cnn")
_EXTRA_PACKAGES = {"xgboost": "xgboost", "rulefit": "imodels"}


def is_network(learner: Any) -> bool:
    return isinstance(learner, str) and learner not in ESTIMATORS


def check_learner(learner: Any) -> None:
    if not isinstance(learner, str):
        if not hasattr(learner, "predict") or isinstance(learner, type):
            raise InputError(
                f"{learner!r} is not a classifier. Give an instance, such as LogisticRegression()."
            )
    elif learner in _EXTRA_PACKAGES and find_spec(_EXTRA_PACKAGES[learner]) is None:
        raise InputError(f"The learner {learner} is an extra: pip install 'reticent[learners]'.")
    elif learner not in (*ESTIMATORS, *NETWORKS) and not ("/" in learner or Path(learner).is_dir()):
        raise InputError(
            f"There is no learner {learner!r}. Choose from {', '.join(ESTIMATORS + NETWORKS)}, or "
            "give a Hugging Face encoder as a folder or as OWNER/NAME."
        )
