import os

import pytest

from reticent.errors import InputError
from reticent.store.atomic import new_folder, state_folder, write_file
from reticent.store.documents import read_json, write_json


def write_run(path, number, force=False):
    with new_folder(path, force=force) as staging:
        write_json(staging / f"run-{number}.json", {})


def test_a_file_is_replaced_only_with_force(tmp_path):
    path = tmp_path / "new" / "file"
    write_file(path, "first")
    with pytest.raises(InputError, match="--force"):
        write_file(path, "second")
    assert path.read_text() == "first"
    write_file(path, b"third", force=True)
    assert path.read_text() == "third"


def test_a_folder_is_replaced_whole_and_only_with_force(tmp_path):
    (tmp_path / "out").mkdir()
    write_run(tmp_path / "out", 1)
    with pytest.raises(InputError, match="--force"):
        write_run(tmp_path / "out", 2)
    write_run(tmp_path / "out", 3, force=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "run-3.json"]
    assert read_json(tmp_path / "out" / "run-3.json") == {"format_version": 1}


def test_force_never_deletes_a_folder_of_the_users_own(tmp_path):
    write_run(tmp_path / "model", 1)
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="did not write"):
        write_run(tmp_path, 2, force=True)
    assert (tmp_path / "thesis.tex").exists()


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_last_good_state(tmp_path, monkeypatch, failure):
    write_file(tmp_path / "file", "good")
    write_run(tmp_path / "out", 1)
    before = sorted(tmp_path.rglob("*"))

    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        write_file(tmp_path / "file", "half", force=True)
    with pytest.raises(type(failure)):
        write_run(tmp_path / "out", 2, force=True)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "file").read_text() == "good"


def test_secrets_are_for_their_owner_alone(tmp_path):
    (tmp_path / "old").mkdir(0o755)
    for name in ("old", "new"):
        assert state_folder(tmp_path / name).stat().st_mode & 0o777 == 0o700
    write_file(tmp_path / "key", "secret", secret=True)
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600
