import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import reticent


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "run"
    command = [sys.executable, "-m", "reticent", "demo", "--json", "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), " ".join(done.stderr.split()), out


def test_the_student_beats_five_private_sites(demo):
    train, cotrain = demo[0]["train"], demo[0]["cotrain"]
    assert train["epsilon"] == pytest.approx(2, abs=0.01)
    assert [site["epsilon"] for site in cotrain["sites"]] == [train["epsilon"]] * 5
    # The noise is fresh, but these margins measure 9 and 5 standard deviations.
    assert cotrain["student_accuracy"] > cotrain["local_accuracy"]
    assert cotrain["student_accuracy"] > cotrain["accuracy"] > 0.75


def test_the_encrypted_answers_are_the_students(demo):
    result, _, out = demo
    expected = reticent.load(out / "student").predict(pd.read_csv(out / "digits.csv"))
    logits = [answer["logits"] for answer in result["query"]["results"]]
    np.testing.assert_allclose(logits, [answer.logits for answer in expected], atol=0.05)
    assert result["query"]["bytes"] > 10_000


def test_the_story_tells_the_figures_that_were_reached(demo):
    result, story, _ = demo
    assert f"reads {result['cotrain']['student_accuracy']:.1%}" in story
    assert "ε = 2," in story
    assert "Could not see" in story
    assert "Tuning is not covered" in story
