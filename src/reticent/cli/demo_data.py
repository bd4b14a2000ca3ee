"""The demo's federation: scikit-learn's handwritten digits, dealt out to five sites."""

from dataclasses import dataclass

import pandas as pd
from sklearn.datasets import load_digits

from reticent.cotrain.run import Settings
from reticent.cotrain.tables import Tables, encode_tables
from reticent.cotrain.training import Training
from reticent.data.schema import Column, Schema
from reticent.dp.recipe import Recipe

SITES, SITE_ROWS, POOL_ROWS = 5, 200, 500
LABEL = "digit"

# Chosen on validation rows cut from the sites' and the pool's, never on the test rows.
_RECIPE = Recipe(
    epochs=10,
    batch_size=40,
    lr=0.7,
    optimizer="sgd",
    momentum=0.5,
    cooldown=0.5,
    clip=1.0,
    mechanism="dense",
    sampling="fixed",
)
SETTINGS = Settings(("linear",) * SITES, "linear", 5, Training(epsilon=2, recipe=_RECIPE))


@dataclass(frozen=True, eq=False)
class Digits:
    tables: Tables
    test: pd.DataFrame


def deal_digits() -> Digits:
    """The same split every time. The pool's labels are thrown away."""
    images = load_digits(as_frame=True).frame.rename(columns={"target": LABEL})
    images = images.sample(frac=1, random_state=0)
    private = SITES * SITE_ROWS
    sites = [images[start : start + SITE_ROWS] for start in range(0, private, SITE_ROWS)]
    pool = images[private : private + POOL_ROWS].drop(columns=LABEL)
    test = images[private + POOL_ROWS :]
    # Pixels run from 0 to 16 and share one scale. The pool gives each its centre.
    columns = {name: Column(type="number", spread=8) for name in pool.columns}
    columns[LABEL] = Column(categories=tuple("0123456789"))
    schema = Schema(label=LABEL, columns=columns)
    return Digits(encode_tables(schema, sites, pool, test, private=True), test)
