import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import reticent
from reticent.cli import app

# Rows of two columns match by chance.
pytestmark = pytest.mark.filterwarnings("ignore:The pool matches", "ignore:.*the pool lacks")

QUICK = ["--epsilon", "8", "--epochs", "4", "--batch-size", "40", "--sampling", "fixed"]


def patients(count, seed):
    rng = np.random.default_rng(seed)
    age, ward = rng.uniform(20, 80, count).round(3), rng.choice(["east", "west"], count)
    ill = age + 15 * (ward == "east") > 57
    return pd.DataFrame({"age": age, "ward": ward, "state": np.where(ill, "ill", "well")})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(1, 5):
        patients(200, number).to_csv(f"{number}.csv", index=False)
    patients(300, 8).drop(columns="state").to_csv("pool.csv", index=False)
    patients(400, 9).to_csv("test.csv", index=False)


def simulate(*options, sites=3):
    arguments = ["cotrain", "simulate", "--pool", "pool.csv", "--out", "run", "--label", "state"]
    for number in range(1, sites + 1):
        arguments += ["--site", f"{number}.csv"]
    return CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False)


def figures(*options, sites=3):
    outcome = simulate("--json", "--test", "test.csv", *options, sites=sites)
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


def reloaded_accuracy(folder):
    test = pd.read_csv("test.csv")
    return ([answer.label for answer in reticent.load(folder).predict(test)] == test.state).mean()


def test_the_run_folder_bears_out_the_figures(tmp_path):
    run = figures("--learner", "tree,forest,linear,mlp", "--seed", "0", "--rounds", "3", sites=4)
    assert min(run["accuracy"], run["local_accuracy"], run["student_accuracy"]) > 0.9
    assert reloaded_accuracy("run/student") == pytest.approx(run["student_accuracy"])
    reloaded = [reloaded_accuracy(f"run/sites/site-{number}") for number in range(1, 5)]
    assert np.mean(reloaded) == pytest.approx(run["accuracy"])
    messages = [safetensors.numpy.load_file(path) for path in tmp_path.glob("run/messages/*")]
    assert len(messages) == run["rounds"]
    assert {labels.shape for one in messages for labels in one.values()} == {(300,)}
    assert run["bytes"] == run["rounds"] * 4 * 300 * 2
    assert run["epsilon"] is None
    assert reticent.load("run/student").card["epsilon"] is None
    assert json.loads((tmp_path / "run/metrics.json").read_text()) == {"format_version": 1, **run}


def test_under_epsilon_nothing_of_a_private_row_reaches_the_folder(tmp_path):
    rows = patients(200, 1)
    rows.loc[0, ["age", "ward"]] = 987654, "hospice"
    rows.to_csv("1.csv", index=False)
    run = figures(*QUICK, "--classes", "well,ill,dead", "--learner", "linear,tree,mlp")
    assert run["student_accuracy"] > 0.75
    assert run["epsilon"] == pytest.approx(8, abs=0.01)
    assert run["composed_epsilon"] > 12
    for model in ("student", "sites/site-1", "sites/site-2"):
        loaded = reticent.load(f"run/{model}")
        assert loaded.classes == ("well", "ill", "dead")
        assert loaded.card["epsilon"] == run["epsilon"]
        assert len(loaded.card["earlier_stages"]) == 3
        age, pool = loaded.schema.columns["age"], pd.read_csv("pool.csv")
        assert age.range == (pool.age.min(), pool.age.max())
        assert age.center == pytest.approx(pool.age.mean())
    assert not any(b"hospice" in path.read_bytes() for path in tmp_path.glob("run/**/*.*"))


def test_under_epsilon_a_labelled_pool_gives_the_class_names_and_no_label():
    pool = patients(300, 8)
    pool.assign(state=pool.state.map({"ill": "well", "well": "ill"})).to_csv(
        "pool.csv", index=False
    )
    assert figures(*QUICK, "--rounds", "1", "--student", "linear")["student_accuracy"] > 0.75


def test_a_site_of_one_class_with_its_own_columns_takes_part():
    rows = patients(200, 1).query("state == 'ill'")[["state", "ward", "age"]].assign(bed=7)
    rows.to_csv("1.csv", index=False, sep=";")
    outcome = simulate("--learner", "tree", "--student", "tree", sites=4)
    assert outcome.exit_code == 0, outcome.output
    assert "no formal guarantee" in outcome.stdout
    assert reloaded_accuracy("run/student") > 0.9


def test_an_earlier_run_is_replaced_only_by_force():
    quick = "--learner", "tree", "--student", "tree"
    assert simulate(*quick).exit_code == 0
    assert "--force" in simulate(*quick).stderr
    assert simulate(*quick, "--force").exit_code == 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--epsilon", "1"], "--classes"),
        (["--epsilon", "0", "--classes", "ill,well"], "Epsilon"),
        (["--classes", "ill,dead"], "1.csv, column 'state', row"),
        (["--clip", "1"], "without --epsilon"),
        (["--learner", "tree,mlp"], "2 learners for 3 sites"),
        (["--learner", "bush"], "no learner 'bush'"),
        (["--student", "bush"], "no learner 'bush'"),
        (["--site", "./1.csv"], "given twice"),
        (["--site", "pool.csv"], "given twice"),
        (["--site", "absent.csv"], "absent.csv"),
        (["--label", "outcome"], "no column 'outcome'"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(tmp_path, options, reason):
    outcome = simulate(*options)
    assert outcome.exit_code == 2
    assert reason in outcome.stderr
    assert not (tmp_path / "run").exists()
