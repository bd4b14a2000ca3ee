import json

import pytest
from typer.testing import CliRunner

from reticent.cli import app


def run(options):
    return CliRunner().invoke(app, ["plan", *options.split()])


def test_json_has_the_figures_of_the_plan():
    result = run(
        "--steps 64 --epochs 4 --mechanism dense --momentum 0.95 --cooldown 0.25 "
        "--epsilon 2 --delta 1e-6 --json"
    )
    found = json.loads(result.stdout)
    assert found["mechanism"] == "dense"
    assert found["rmse_lower_bound"] < found["rmse"] == pytest.approx(37.585141, rel=1e-4)
    assert found["sensitivity"] == pytest.approx(1)
    assert found["noise_multiplier"] == pytest.approx(2.23048, rel=1e-5)


def test_people_see_the_choice_and_what_it_beat():
    shown = " ".join(run("--steps 16 --epochs 1").stdout.split())
    assert "mechanism dense, fixed sampling rmse 1.6894" in shown
    assert "chosen over independent, fixed: 2.91548" in shown


def test_a_bad_request_exits_with_status_2():
    result = run("--steps 4 --epochs 5 --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Epochs must be from 1 to the number of steps" in result.stderr
