"""A model in the clear, with the scales and approximations that it has when encrypted."""

from pathlib import Path
from typing import Any

from reticent.secure.frontend import Frontend, Progress
from reticent.secure.models.served import load_served
from reticent.secure.query import Query
from reticent.secure.shares.clear import Twin
from reticent.store.prediction import Prediction


class FixedPointModel:
    def __init__(self, model: str | Path) -> None:
        self._served = load_served(model)
        self._frontend = Frontend(self._served.description)
        self.schema = self._frontend.schema

    def predict(
        self,
        inputs: Any,
        *,
        pad_to: int | None = None,
        keep: int | None = None,
        on_progress: Progress | None = None,
    ) -> list[Prediction]:
        groups = self._frontend.prepare(inputs, pad_to, keep)
        if not groups:
            return []
        outputs = Query.of(groups, keep).answer(
            Twin(), self._served.network, groups, labels_only=False
        )
        return self._frontend.collect(groups, outputs, on_progress)
