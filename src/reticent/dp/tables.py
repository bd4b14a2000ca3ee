"""From a table of private rows to a model that is safe to publish, as `reticent train` does."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from reticent.data.cells import Cells, find_column
from reticent.data.draft import fill_schema
from reticent.data.encoding import Encoding
from reticent.data.schema import Schema
from reticent.data.spelling import name_key
from reticent.dp.accounting import check_budget, composed_epsilon, default_delta
from reticent.dp.estimate import DELTA_SHARE, estimate_schema
from reticent.dp.guarantee import Guarantee
from reticent.dp.recipe import NO_CLASS, Recipe, table_trainer
from reticent.errors import InputError
from reticent.nets.saving import save_model
from reticent.nets.table import TableNet, build_net
from reticent.store.card import PrivacyCard


@dataclass(frozen=True)
class TableJob:
    epsilon: float
    delta: float | None = None
    model: str = "linear"
    recipe: Recipe = field(default_factory=Recipe)
    public: pd.DataFrame | None = None  # Rows that may describe the columns for free.
    seed: int | None = None


@dataclass(frozen=True)
class TrainedTable:
    net: TableNet
    encoding: Encoding
    card: PrivacyCard
    classes_estimated: bool

    def scores(self, test: pd.DataFrame) -> dict[str, float | None]:
        """Accuracy, or for a regressor rmse and r2. The guarantee does not cover them."""
        with torch.no_grad():
            outputs = self.net(torch.from_numpy(self.encoding.encode(test))).numpy()
        targets = _targets(test, self.encoding, self.classes_estimated)
        if self.encoding.classes is not None:
            return {"accuracy": float((outputs.argmax(axis=1) == targets).mean())}
        truth = Cells(test, self.encoding.schema.label, self.encoding.schema).numbers()
        error = np.square(self.encoding.decode_target(outputs)[:, 0] - truth).mean()
        r2 = float(1 - error / truth.var()) if truth.var() > 0 else None
        return {"rmse": math.sqrt(error), "r2": r2}

    def save(self, folder: str | Path, force: bool = False) -> None:
        save_model(folder, self.net, self.card, encoding=self.encoding, force=force)


def train_table(
    rows: pd.DataFrame,
    schema: Schema,
    job: TableJob,
    on_progress: Callable[[int, int], None] | None = None,
) -> TrainedTable:
    """Takes the encoding from the schema, then from public rows, and pays for what is left."""
    delta = default_delta(len(rows)) if job.delta is None else job.delta
    check_budget(job.epsilon, delta)
    if job.epsilon < math.inf and delta * len(rows) >= 1:
        warnings.warn("Delta is at least 1 / rows, which permits revealing a row.", stacklevel=2)
    find_column(rows, schema.label)
    if job.public is not None:
        shared = job.public.columns.map(name_key).isin(rows.columns.map(name_key))
        schema = fill_schema(schema, job.public.loc[:, shared])
    if job.epsilon == math.inf:
        schema = fill_schema(schema, rows)
    estimated = list(schema.gaps(rows)) if job.epsilon < math.inf else []
    spent = []
    if estimated:
        schema, release = estimate_schema(schema, rows, job.epsilon, delta)
        spent.append(release)

    encoding = Encoding(schema)
    classes_estimated = encoding.classes is not None and any(map(schema.is_label, estimated))
    targets = _targets(rows, encoding, classes_estimated)
    net = build_net(job.model, encoding.width, encoding.outputs, seed=job.seed)
    features = encoding.encode(rows)
    trainer = table_trainer(net, features, targets, job.recipe, job.epsilon, delta, spent)
    for _ in trainer:
        if on_progress:
            on_progress(trainer.completed, len(trainer))
    if not all(parameter.isfinite().all() for parameter in net.parameters()):
        raise InputError("Training diverged. Lower --lr.")
    card = _card(trainer.guarantee, estimated, job)
    return TrainedTable(net.cpu().eval(), encoding, card, classes_estimated)


def _targets(rows: pd.DataFrame, encoding: Encoding, classes_estimated: bool) -> NDArray[Any]:
    """A row of a class too rare to be named stays, since the number of rows is public."""
    if not classes_estimated or encoding.classes is None:
        return encoding.targets(rows)
    cells = Cells(rows, encoding.schema.label, encoding.schema)
    rare = (cells.positions(encoding.classes) == len(encoding.classes)) & ~pd.isna(cells.keys())
    if rare.any():
        warnings.warn(
            f"Some classes are too rare to name privately, so the model knows only "
            f"{', '.join(encoding.classes)}. To learn them all, list them with --classes.",
            stacklevel=3,
        )
    targets = np.full(len(rows), NO_CLASS)
    targets[~rare] = encoding.targets(rows[~rare])
    return targets


def _card(guarantee: Guarantee, estimated: list[str], job: TableJob) -> PrivacyCard:
    card = guarantee.card()
    if card.epsilon is None:
        return card
    public = [*card.public, "the column names", "all that the schema and --classes state"]
    if job.public is not None:
        public.append("the rows given as public, from which columns were described")
    details = dict(card.details)
    if estimated:
        delta = DELTA_SHARE * guarantee.delta
        details["estimated_encoding"] = {
            "columns": [*estimated],
            "epsilon": composed_epsilon(guarantee.spent, delta),
            "delta": delta,
        }
    return card.replace(public=public, details=details)
