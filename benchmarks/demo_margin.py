"""How far the demo's student is ahead of its sites, over runs with fresh privacy noise."""

import argparse

import pandas as pd

from reticent.cli.demo_data import SETTINGS, deal_digits
from reticent.cotrain.run import run_federation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    count = parser.parse_args().runs
    tables = deal_digits().tables
    summaries = pd.DataFrame(run_federation(tables, SETTINGS).summary() for _ in range(count))
    runs = summaries[["local_accuracy", "accuracy", "student_accuracy"]].assign(
        over_local=summaries.student_accuracy - summaries.local_accuracy,
        over_final=summaries.student_accuracy - summaries.accuracy,
    )
    print(runs.describe(percentiles=[0.05, 0.5]).T.round(3).to_string())


if __name__ == "__main__":
    main()
