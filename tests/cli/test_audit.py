import json

import numpy as np
import pandas as pd
import pytest
from federations import reviews
from tiny_transformers import save_tiny
from typer.testing import CliRunner

from reticent.cli import app


def cases(count, seed):
    """The labels are so noisy that a model can fit them only by heart."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3)).round(4)
    ill = X[:, 0] + 1.5 * rng.normal(size=count) > 0
    return pd.DataFrame(X, columns=list("abc")).assign(label=np.where(ill, "ill", "well"))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("1", "2", "3", "out", "unseen")):
        cases(400, seed).to_csv(f"{name}.csv", index=False)
    cases(5000, 9).drop(columns="label").to_csv("pool.csv", index=False)


def reticent(line, code=0):
    outcome = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome


def simulate(options):
    sites = "--site 1.csv --site 2.csv --site 3.csv"
    reticent(f"cotrain simulate {sites} --pool pool.csv --out run --seed 0 --rounds 2 {options}")


def audit(folder="run", members="2.csv", options="--shadows 4"):
    line = f"audit {folder} --members {members} --non-members out.csv --seed 0 --json {options}"
    return json.loads(reticent(line).stdout)


def test_the_audit_finds_a_leak_in_an_overfitted_model_and_none_in_a_stranger():
    simulate("--method local --learner tree")
    assert min(audit("run/sites/site-2")["auc"]["model"].values()) > 0.65
    for finding in audit("run/sites/site-1")["findings"]:
        assert finding["auc"]["low"] < 0.5 < finding["auc"]["high"]
        assert finding["tpr_at_1_percent_fpr"]["low"] < 0.01


def test_hard_labels_give_away_their_site_and_no_stranger():
    simulate("--learner tree --student tree")
    report = audit()
    assert set(report["auc"]) == {"student", "site model", "hard labels"}
    votes = {one["attack"]: one for one in report["findings"] if one["target"] == "hard labels"}
    assert votes["neighbours"]["site"] == "site-2"
    assert votes["neighbours"]["auc"]["low"] > 0.5
    assert all(one["auc"]["low"] < 0.5 for one in audit(members="unseen.csv")["findings"])


@pytest.mark.parametrize(("method", "shared"), [("fedavg", "weights"), ("distill", "soft labels")])
def test_what_a_baseline_shares_is_attacked(tmp_path, method, shared):
    for seed, name in enumerate(("1", "2", "3", "out", "pool")):
        wide = np.random.default_rng(seed).normal(size=(300 if name == "pool" else 60, 40))
        frame = pd.DataFrame(wide).add_prefix("x").assign(label=np.resize(["a", "b"], len(wide)))
        frame.to_csv(f"{name}.csv", index=False)
    simulate(f"--method {method} --learner linear --student tree --epochs 6")
    areas = audit(options="--shadows 2")["auc"][shared]
    assert min(areas["confidence"], areas["shadow"]) > 0.65
    assert areas["compare"] > 0.55
    (tmp_path / "run/messages/round-2.safetensors").write_bytes(b"cut")
    refusal = reticent("audit run --members 1.csv --non-members out.csv --shadows 2", 2)
    assert "round-2.safetensors is damaged" in refusal.stderr


def test_files_that_differ_in_kind_are_pointed_out():
    simulate("--method pooled --learner tree")
    cases(200, 3).eval("b = b + 2").to_csv("out.csv", index=False)
    outcome = reticent("audit run --members 1.csv --non-members out.csv")
    assert "told apart without any model" in outcome.stderr
    assert "Better than chance on: student" in outcome.stdout


def test_files_without_a_header_give_the_same_findings_with_a_schema(tmp_path):
    simulate("--method pooled --learner tree")
    expected = audit()
    for name in ("2.csv", "out.csv"):
        pd.read_csv(name).iloc[:, ::-1].to_csv(
            name, index=False, header=False, sep=";", decimal=","
        )
    (tmp_path / "own.toml").write_text('names = ["label", "c", "b", "a"]\ndecimal = ","')
    assert audit(options="--shadows 4 --schema own.toml") == expected


def test_a_text_model_is_audited_by_its_named_column(tmp_path):
    save_tiny(tmp_path / "bert", id2label={0: "down", 1: "up"})
    reviews(40, 0).to_csv("2.csv", index=False)
    reviews(40, 1).to_csv("out.csv", index=False)
    assert "--text" in reticent("audit bert --members 2.csv --non-members out.csv", 2).stderr
    areas = audit("bert", options="--text review --shadows 2")["auc"]["model"]
    assert list(areas.values()) == pytest.approx([0.5, 0.5], abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (". --members 1.csv", "neither a model folder nor a run folder"),
        ("run --members out.csv", "given twice"),
        ("run --members pool.csv", "no column 'label'"),
        ("run --members few.csv", "has 3 rows"),
        ("run --members 1.csv --label a", "names its own columns"),
    ],
)
def test_bad_usage_is_named(arguments, reason):
    simulate("--method pooled --learner tree")
    cases(3, 0).to_csv("few.csv", index=False)
    assert reason in reticent(f"audit {arguments} --non-members out.csv", 2).stderr
