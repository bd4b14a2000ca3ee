"""How far the demo's student is ahead of its sites, over runs with fresh privacy noise."""

import argparse
from statistics import fmean

import numpy as np
import pandas as pd

from reticent.cli.demo_data import SETTINGS, deal_digits
from reticent.cotrain.messages import Terms
from reticent.cotrain.run import run_federation
from reticent.cotrain.site import Site
from reticent.cotrain.tables import Tables


def accuracy_alone(tables: Tables) -> float:
    """The mean of sites that spend their whole budget without ever voting."""
    terms = Terms(tables.pool, np.array(tables.encoding.classes), rounds=0)
    rows, truth = tables.test
    scores = []
    for learner, private in zip(SETTINGS.learners, tables.sites, strict=True):
        training = SETTINGS.training
        site = Site(learner, *private, epsilon=training.epsilon, recipe=training.recipe)
        site.join("alone", terms)
        scores.append(fmean(site.predict(rows) == truth))
    return fmean(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    count = parser.parse_args().runs
    tables = deal_digits().tables
    summaries = pd.DataFrame(run_federation(tables, SETTINGS).summary() for _ in range(count))
    runs = summaries[["local_accuracy", "accuracy", "student_accuracy"]].assign(
        alone=[accuracy_alone(tables) for _ in range(count)],
        over_local=summaries.student_accuracy - summaries.local_accuracy,
        over_final=summaries.student_accuracy - summaries.accuracy,
    )
    print(runs.describe(percentiles=[0.05, 0.5]).T.round(3).to_string())


if __name__ == "__main__":
    main()
