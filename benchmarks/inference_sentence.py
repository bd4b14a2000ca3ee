"""One sentence through DistilBERT: `predict --encrypted` from start to exit, and many together.

usage: inference_sentence.py
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from inference_runs import RETICENT, costs, print_table, text_of

from reticent.store.folder import resolve

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main() -> None:
    resolve(MODEL)  # The download is not counted.
    with tempfile.TemporaryDirectory() as folder:
        many = Path(folder, "texts.csv")
        many.write_text("text\n" + "a moving and funny film\n" * 8)
        cases = {
            '"a moving, funny film"': ["a moving, funny film"],
            "32 tokens": [text_of(32)],
            "8 short texts by `--input`": ["--input", str(many)],
        }
        rows = []
        for name, arguments in cases.items():
            start = time.perf_counter()
            command = [*RETICENT, "predict", "--encrypted", MODEL, *arguments, "--json"]
            report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
            whole = f"{time.perf_counter() - start:.1f}"
            rows.append([name, report["padded_to"], whole, *costs(report)])
    print_table(["Input", "Padded to", "Command, s", "Query, s", "MB", "Flights"], rows)


if __name__ == "__main__":
    main()
