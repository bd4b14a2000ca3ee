import pytest
from typer.testing import CliRunner

from reticent.cli import app
from reticent.cli.questions import Questions
from reticent.data.cells import Cells
from reticent.data.encoding import Encoding
from reticent.data.schema import Column, Schema
from reticent.errors import InputError


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("query invite.txt", "either a text or --input"),
        ("query invite.txt text --input rows.csv", "either a text or --input"),
        ("query invite.txt a moving film", "Put quotes around each"),
        ("query invite.txt text --text review", "--text names a column"),
        ("query invite.txt text --schema own.toml", "--schema describes"),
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
    with pytest.warns(UserWarning, match="'review' is taken as the header"):
        assert Questions([], one, []).read(None) == ["good", "bad"]
    assert Questions([], two, ["passage", "query"]).read(None) == [("me", "who")]
    with pytest.raises(InputError, match=r"query, passage\. Name the one to read with --text"):
        Questions([], two, []).read(None)


def read(folder, content, own, model=None, columns=()):
    (folder / "rows.txt").write_text(content)
    (folder / "own.toml").write_text(own)
    return Questions([], folder / "rows.txt", columns, schema_file=folder / "own.toml").read(model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "own", "columns"),
    [
        ("good\nbad\n", 'names = ["review"]', []),
        ("7\tgood\n8\tbad\n", 'names = ["id", "review"]', ["review"]),
        ("id,review\n7,good\n8,bad\n", 'columns.review.type = "text"', []),
        ("REVIEW,id\ngood,7\nbad,8\n", "", ["review"]),
    ],
)
def test_every_text_of_a_file_is_asked(tmp_path, content, own, columns):
    assert read(tmp_path, content, own, None, columns) == ["good", "bad"]


def test_a_files_own_schema_says_how_it_is_written_and_never_changes_the_scales(tmp_path):
    columns = {
        "dose": Column(type="number", center=1000, spread=1000),
        "day": Column(format="%d/%m/%Y", center=2000, spread=1),
        "label": Column(categories=("no", "yes")),
    }
    encoding = Encoding(Schema(decimal=".", columns=columns))
    own = """
        names = ["day", "dose"]
        decimal = ","
        missing = ["none"]
        columns.day.format = "%m/%d/%Y"
        columns.dose = { missing = [-1], range = [0, 1] }
    """
    frame = read(tmp_path, "01/31/2000;1.500\nnone;-1\n", own, encoding.schema)
    expected = [0.5, 0, 30 / 365.2425, 0, 0, 1, 0, 1]
    assert encoding.encode(frame).ravel().tolist() == pytest.approx(expected)


def test_what_a_files_schema_leaves_open_is_read_as_the_model_was_trained(tmp_path):
    model = Schema(names=("dose", "ward", "label"), decimal=",")
    for frame in (
        read(tmp_path, "1.500;north\n", 'missing = ["none"]', model),
        Questions([], tmp_path / "rows.txt", []).read(model),
    ):
        assert Cells(frame, "dose", model).numbers().tolist() == [1500]
