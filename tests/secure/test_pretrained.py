"""Real checkpoints, whose values are far wider than random weights give."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from tiny_transformers import float_logits, logits_of

from reticent.errors import InputError
from reticent.secure.local import connect_local
from reticent.secure.twin import FixedPointModel
from reticent.store.folder import resolve

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-TinyBERT-L2-v2"


def fetch(name):
    try:
        return resolve(name)
    except InputError as error:
        pytest.skip(str(error))


def rows(path, count):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[:count]


def assert_close(found, exact):
    errors = np.abs(found - exact)
    assert errors.mean() <= 0.03
    assert errors.max() <= 0.25


def test_an_encrypted_sentence_from_the_command_line():
    text, folder = "a moving, funny film", fetch(SENTIMENT)
    command = [
        sys.executable,
        "-m",
        "reticent",
        "predict",
        "--encrypted",
        SENTIMENT,
        text,
        "--json",
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    (result,) = json.loads(output.stdout)["results"]
    assert result["label"] == "POSITIVE"
    assert_close(np.array([result["logits"]]), float_logits(folder, [text]))
    assert all(word in output.stderr for word in ("POSITIVE", "Time", "Traffic", "Flights"))


def test_the_twin_on_sst2(public_data):
    texts = [row["sentence"] for row in rows(public_data / "sst2/dev.tsv", 64)]
    folder = fetch(SENTIMENT)
    found, exact = logits_of(FixedPointModel(folder).predict(texts)), float_logits(folder, texts)
    assert_close(found, exact)
    assert np.array_equal(found.argmax(axis=1), exact.argmax(axis=1))


def test_encrypted_pairs_through_a_reranker(public_data):
    pairs = [(row["#1 String"], row["#2 String"]) for row in rows(public_data / "mrpc/dev.tsv", 8)]
    pairs += [(first, pairs[0][1]) for first, _ in pairs[1:5]]
    folder = fetch(RERANKER)
    with connect_local(folder) as remote:
        assert_close(logits_of(remote.predict(pairs)), float_logits(folder, pairs))
