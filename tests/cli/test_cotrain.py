import json
import re

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from federations import reviews
from tiny_transformers import save_tiny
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
    messages = [safetensors.numpy.load_file(path) for path in tmp_path.glob("run/messages/round-*")]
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
    assert (run["composed_delta"], run["uncovered"]) == (1e-5, {})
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


def test_rounds_show_their_agreement_and_accuracy():
    options = "--learner tree --student tree --consensus qualified --agreement 1 --test test.csv"
    outcome = simulate(*options.split(), "--seed", "0")
    header, first = (line.split() for line in outcome.stdout.splitlines()[:2])
    assert header == ["round", "labelled", "changed", "agreement", "accuracy"]
    votes = safetensors.numpy.load_file("run/messages/round-1.safetensors")
    unanimous = (votes["site-1"] == votes["site-2"]) & (votes["site-2"] == votes["site-3"])
    assert int(first[1]) == unanimous.sum() < 300


def test_label_noise_is_called_conditional_and_covers_the_student_alone():
    options = "--label-noise xor --stability 0.01 --epsilon 500 --classes ill,well --rounds 2"
    outcome = simulate(*options.split(), "--learner", "tree", "--student", "tree")
    assert "conditional" in outcome.stdout
    assert "conditional" in reticent.load("run/student").card["mechanism"]
    assert reticent.load("run/sites/site-1").card["epsilon"] is None
    assert reloaded_accuracy("run/student") > 0.85
    assert "ε = 1500, δ = 3e-05 for one at all sites" in " ".join(outcome.stdout.split())
    assert re.findall(r"not covered: (\S+)", outcome.stdout) == ["sites/", "metrics.json"]


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ("--method pate --learner tree --epsilon 8", ["sites/", "messages/"]),
        ("--method pooled --learner tree", ["student/", "metrics.json"]),
        ("--method local --learner tree", ["sites/", "metrics.json"]),
        ("--method fedavg --epochs 1", ["student/", "messages/", "metrics.json"]),
        ("--method dp-fedavg --epochs 1 --epsilon 8", []),
    ],
)
def test_the_output_names_the_parts_that_no_guarantee_covers(tmp_path, options, parts):
    quick = "--classes ill,well --student tree --rounds 1"
    outcome = simulate(*options.split(), *quick.split(), sites=2)
    assert re.findall(r"not covered: (\S+)", outcome.stdout) == parts
    assert all((tmp_path / "run" / part).exists() for part in parts)
    assert ("the aggregator saw" in " ".join(outcome.stdout.split())) == ("pate" in options)


@pytest.mark.parametrize("privacy", [[], [*QUICK, "--classes", "up,down"]])
def test_encoders_and_trees_share_a_pool_of_texts(tmp_path, privacy):
    for seed, name in enumerate(("1", "2", "3", "pool", "test")):
        reviews(80, seed).rename(columns={"label": "state"}).to_csv(f"{name}.csv", index=False)
    learners = f"{save_tiny(tmp_path / 'bert')},tree,linear"
    options = ["--text", "review", "--learner", learners, "--student", "tree", "--rounds", "1"]
    run = figures(*options, *(privacy or ["--epochs", "4"]), "--seed", "0")
    test = pd.read_csv("test.csv")
    answers = reticent.load("run/sites/site-1").predict(list(test.review))
    assert ([one.label for one in answers] == test.state).mean() == run["sites"][0]["accuracy"]
    assert reloaded_accuracy("run/student") == run["student_accuracy"]
    assert privacy or run["student_accuracy"] > 0.9
    assert (run["epsilon"] is None) == (not privacy)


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
        (["--learner", "cnn"], "one image a row"),
        (["--student", "some/encoder"], "reads text"),
        (["--method", "gossip"], "no method 'gossip'"),
        (["--method", "fedavg", "--learner", "tree"], "averages weights"),
        (["--method", "distill", "--learner", "tree"], "soft labels"),
        (["--method", "pooled", "--learner", "tree,tree,mlp"], "one --learner"),
        (["--method", "dp-fedavg"], "Give --epsilon"),
        (["--method", "pate", "--abstain"], "takes no --abstain"),
        (["--consensus", "loudest"], "no consensus rule"),
        (["--agreement", "0.9"], "--consensus qualified"),
        (["--label-noise", "xor", "--sensitivity", "5"], "without an epsilon"),
        (["--label-noise", "xor", "--epsilon", "1"], "--stability"),
        (["--stability", "0.1"], "--label-noise xor"),
        (["--period", "5", "--epochs", "2"], "Leave one of them out"),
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
