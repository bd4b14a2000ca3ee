import pytest
from typer.testing import CliRunner

from reticent.cli import app
from reticent.cli.questions import Questions
from reticent.errors import InputError


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("query invite.txt", "either a text or --input"),
        ("query invite.txt text --input rows.csv", "either a text or --input"),
        ("query invite.txt a moving film", "Put quotes around each"),
        ("query invite.txt text --text review", "--text names a column"),
        ("query invite.txt text", "Cannot read the invitation file"),
        ("query invite.txt text --out kept.csv", "--force"),
        ("predict ./model text --out kept.csv", "--force"),
        ("predict ./model text --encrypted --fixed-point", "not both"),
        ("predict ./model text --encrypted", "no model folder"),
    ],
)
def test_misuse_exits_with_2_before_any_work(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.csv").write_text("earlier results")
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 2
    assert complaint in result.stderr
    assert (tmp_path / "kept.csv").read_text() == "earlier results"


def test_two_texts_are_a_pair():
    assert Questions(["a"], None, []).read(None) == ["a"]
    assert Questions(["a", "b"], None, []).read(None) == [("a", "b")]


def test_columns_must_be_named_unless_there_is_only_one(tmp_path):
    one, two = tmp_path / "one.csv", tmp_path / "two.csv"
    one.write_text("review\ngood\nbad\n")
    two.write_text("query,passage\nwho,me\n")
    assert Questions([], one, []).read(None) == ["good", "bad"]
    assert Questions([], two, ["passage", "query"]).read(None) == [("me", "who")]
    with pytest.raises(InputError, match=r"query, passage\. Name the one to read with --text"):
        Questions([], two, []).read(None)
