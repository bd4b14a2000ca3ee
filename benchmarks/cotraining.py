"""Accuracy of five sites alone, after co-training, and of their student, with default settings.

Each pool is cut from the data set and loses its labels. Adult is scored on adult.test, and breast
cancer on the rows that are left.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from reticent.cotrain.run import Settings, run_federation
from reticent.cotrain.tables import Tables, encode_tables
from reticent.cotrain.training import Training
from reticent.data.reader import read_table
from reticent.data.schema import Column, Schema

SITES, ROUNDS, STUDENT = 5, 10, "mlp"
ADULT = Schema(
    names=(*(f"x{i}" for i in range(14)), "label"),
    columns={"label": Column(categories=("<=50K", ">50K"))},
)
CANCER = Schema(
    names=("id", "label", *(f"x{i}" for i in range(30))),
    ignore=("id",),
    columns={"label": Column(categories=("B", "M"))},
)


@dataclass(frozen=True)
class Case:
    data: str
    site_rows: int
    pool_rows: int
    learners: str
    splits: int
    epsilon: float = math.inf


CASES = [
    *(Case("cancer", 17, 370, name, 20) for name in ("tree", "forest", "linear", "mlp")),
    *(Case("adult", 200, 5000, name, 5) for name in ("tree", "forest", "linear", "mlp")),
    Case("adult", 200, 5000, "tree,forest,forest,linear,mlp", 5),
    *(Case("adult", 2000, 5000, name, 5, epsilon=1) for name in ("linear", "mlp", "tree")),
]


def deal(folder: Path, case: Case, seed: int) -> Tables:
    adult = case.data == "adult"
    schema = ADULT if adult else CANCER
    rows = read_table(folder / ("adult/adult.data" if adult else "breast_cancer/wdbc.data"), schema)
    rows = rows.sample(frac=1, random_state=seed)
    private = SITES * case.site_rows
    sites = [rows[:private][site::SITES] for site in range(SITES)]
    pool = rows[private : private + case.pool_rows].drop(columns="label")
    rest = rows[private + case.pool_rows :]
    test = read_table(folder / "adult/adult.test", schema) if adult else rest
    return encode_tables(schema, sites, pool, test, private=case.epsilon < math.inf)


def measure(folder: Path, case: Case, seed: int) -> dict[str, object]:
    learners = (case.learners.split(",") * SITES)[:SITES]
    settings = Settings(tuple(learners), STUDENT, ROUNDS, Training(case.epsilon, seed=seed))
    return run_federation(deal(folder, case, seed), settings).summary()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds adult/ and breast_cancer/, as UCI has them")
    folder = parser.parse_args().data
    for case in CASES:
        runs = pd.DataFrame(measure(folder, case, seed) for seed in range(case.splits))
        means = runs[["local_accuracy", "accuracy", "student_accuracy", "rounds"]].mean()
        print(case, means.round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main()
