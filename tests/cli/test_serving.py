"""`serve`, `query` and `predict` as users run them: separate processes and the real protocol."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import reticent
from reticent.cli import app
from reticent.data.encoding import Encoding
from reticent.data.reader import read_table
from reticent.data.schema import Column, Schema
from reticent.errors import InputError, PeerError
from reticent.net.access import Access
from reticent.net.invitation import Invitation
from reticent.secure.local import connect_local
from reticent.store.card import PrivacyCard
from reticent.store.folder import write_card
from reticent.store.table_model import TableConfig, TableModel, write_table_model

RETICENT = sys.executable, "-m", "reticent"
CLASSES = "low", "medium", "high"
ENCODING = Encoding(
    Schema(
        label="risk",
        columns={
            "age": Column(type="number", range=(0, 100)),
            "ward": Column(type="category", categories=("east", "west")),
            "risk": Column(type="category", categories=CLASSES),
        },
    )
)
RANDOM = np.random.default_rng(4)
W0, B0, W1, B1 = (
    RANDOM.normal(size=shape).astype(np.float32) for shape in [(8, ENCODING.width), 8, (3, 8), 3]
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    config = TableConfig(
        model_type="reticent-mlp",
        task="classify",
        sizes=(ENCODING.width, 8, 3),
        activation="relu",
        classes=CLASSES,
    )
    names = "layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"
    weights = dict(zip(names, (W0, B0, W1, B1), strict=True))
    write_table_model(folder, TableModel(config, weights, ENCODING))
    write_card(folder, PrivacyCard(stage="train", epsilon=None))
    return folder


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    path.write_text("ward,age\neast,3\nwest,97\nnorth,50\neast,\n")
    return path


@pytest.fixture(scope="module")
def logits(rows):
    features = ENCODING.encode(read_table(rows, ENCODING.schema))
    return np.maximum(features @ W0.T + B0, 0) @ W1.T + B1


@pytest.fixture(scope="module")
def without_torch(tmp_path_factory):
    """An environment in which importing torch ends a process, or its child, on the spot."""
    folder = tmp_path_factory.mktemp("trap")
    (folder / "torch.py").write_text("import os\nos._exit(99)\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    assert subprocess.run([sys.executable, "-c", "import torch"], env=environment).returncode == 99
    return environment


@contextmanager
def server(model, state, *options, env=None):
    command = [*RETICENT, "serve", model, "--state", state, "--json", *options]
    with (
        (state / "log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=env) as process,
    ):
        try:
            yield process, json.loads(process.stdout.readline())["invitation"]
        finally:
            process.kill()


def run(*arguments, env=None):
    done = subprocess.run(
        [*RETICENT, *arguments, "--json"], capture_output=True, text=True, env=env
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def labels(logits):
    return [CLASSES[row.argmax()] for row in logits]


def assert_right(answer, logits, tolerance=0.03):
    assert [result["label"] for result in answer["results"]] == labels(logits)
    got = [result["logits"] for result in answer["results"]]
    np.testing.assert_allclose(got, logits, rtol=0, atol=tolerance)


def test_predict_in_floats(model, rows, logits):
    result = invoke("predict", model, "--input", rows, "--json")
    assert_right(json.loads(result.stdout), logits, tolerance=1e-4)


def test_predict_in_fixed_point(model, rows, logits, without_torch):
    answer, _ = run("predict", model, "--fixed-point", "--input", rows, env=without_torch)
    assert_right(answer, logits)


def test_predict_encrypted(model, rows, logits, without_torch):
    answer, printed = run("predict", model, "--encrypted", "--input", rows, env=without_torch)
    assert_right(answer, logits)
    assert answer.keys() >= {"padded_to", "bytes", "flights", "seconds", "breakdown"}
    assert min(answer["bytes"], answer["flights"], answer["seconds"]) > 0
    assert all(word in printed for word in (*labels(logits), "Time", "Traffic", "Flights"))


def test_serve_and_query(model, rows, logits, without_torch, tmp_path):
    out = tmp_path / "answers.csv"
    with server(model, tmp_path, env=without_torch) as (process, invitation):
        assert Path(invitation) == tmp_path / "invites" / "default.txt"
        answer, _ = run("query", invitation, "--input", rows, "--out", out, env=without_torch)
        text = invoke("query", invitation, "a moving, funny film")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert_right(answer, logits)
    assert [
        row["label"] for row in csv.DictReader(out.read_text("utf-8-sig").splitlines())
    ] == labels(logits)
    assert (text.exit_code, "takes a table" in text.stderr) == (2, True)
    assert Invitation.read(invitation).token not in (tmp_path / "log").read_text()
    gone = invoke("query", invitation, "--input", rows)
    assert (gone.exit_code, "Cannot reach the server" in gone.stderr) == (3, True)


def test_the_python_client_with_labels_only_a_quota_and_sigterm(model, rows, logits, tmp_path):
    with server(model, tmp_path, "--labels-only") as (process, invitation):
        small = Access(tmp_path).add("small", quota=3).line
        refused = invoke("query", small, "--input", rows)
        assert (refused.exit_code, "quota of 3, and this needs 4" in refused.stderr) == (3, True)

        with reticent.secure.connect(invitation) as remote:
            assert remote.card["stage"] == "train"
            frame = read_table(rows, remote.schema)
            signals = [signal.SIGTERM]

            def stop_the_server_once(done, total):
                if signals and Access(tmp_path).guests()[0].used:
                    process.send_signal(signals.pop())

            answers = remote.predict(frame, on_progress=stop_the_server_once)
            assert not signals
            assert process.wait() == 0
            with pytest.raises(PeerError):
                remote.predict(frame)
    assert [(one.label, one.logits) for one in answers] == [(name, ()) for name in labels(logits)]


def test_the_local_server_passes_on_why_it_refuses_a_model(model, tmp_path):
    damaged = shutil.copytree(model, tmp_path / "model")
    (damaged / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"model\.safetensors"), connect_local(damaged):
        pass


def test_the_local_server_and_its_keys_end_with_a_killed_parent(model, tmp_path):
    program = (
        "import os, sys; from reticent.secure.local import connect_local\n"
        "with connect_local(sys.argv[1]):\n"
        "    print(os.listdir(os.environ['TMPDIR']), flush=True); os.kill(os.getpid(), 9)"
    )
    # The child inherits standard error, so reading that to its end waits for the child too.
    done = subprocess.run(
        [sys.executable, "-c", program, model],
        capture_output=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        timeout=120,
    )
    assert done.returncode == -signal.SIGKILL
    assert b"reticent-" in done.stdout
    assert not list(tmp_path.iterdir())
