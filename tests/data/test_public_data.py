"""The public data sets load as they are. The counts are those of their descriptions."""

from pathlib import Path

import pytest

from reticent.data.cells import Cells
from reticent.data.draft import fill_schema
from reticent.data.encoding import Encoding
from reticent.data.reader import read_table
from reticent.data.schema import Schema, load_schema

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.filterwarnings("ignore:.*Cross validator")
@pytest.mark.parametrize(
    ("name", "rows", "rich", "incomplete"),
    [("adult.data", 32561, 7841, 2399), ("adult.test", 16281, 3846, 1221)],
)
def test_adult_with_its_schema(public_data, name, rows, rich, incomplete):
    encoding = Encoding(load_schema(EXAMPLES / "adult.toml"))
    frame = read_table(public_data / "adult" / name, encoding.schema)
    others = [name.endswith("(other)") for name in encoding.feature_names]
    assert (len(frame), encoding.targets(frame).sum()) == (rows, rich)
    assert encoding.encode(frame)[:, others].any(axis=1).sum() == incomplete


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("schema", "name", "rows", "positive", "incomplete"),
    [
        ("breast-cancer", "breast_cancer/breast-cancer-wisconsin.data", 699, 241, 16),
        ("wdbc", "breast_cancer/wdbc.data", 569, 212, 0),
        ("heart", "heart_disease/processed.cleveland.data", 303, 139, 6),
        ("heart", "heart_disease/processed.hungarian.data", 294, 106, 293),
        ("heart", "heart_disease/processed.switzerland.data", 123, 115, 123),
        ("heart", "heart_disease/processed.va.data", 200, 149, 199),
        ("mushroom", "mushroom/agaricus-lepiota.data", 8124, 3916, 2480),
    ],
)
def test_a_file_without_a_header_by_its_schema(
    public_data, schema, name, rows, positive, incomplete
):
    stated = load_schema(EXAMPLES / f"{schema}.toml")
    frame = read_table(public_data / name, stated)
    encoding = Encoding(fill_schema(stated, frame) if schema == "wdbc" else stated)
    gaps = [name.endswith(("(other)", "is missing")) for name in encoding.feature_names]
    assert (len(frame), encoding.targets(frame).sum()) == (rows, positive)
    assert encoding.encode(frame)[:, gaps].any(axis=1).sum() == incomplete


@pytest.mark.parametrize(
    ("name", "shape", "label", "value", "count"),
    [
        ("cifar10/train.parquet", (50000, 2), "label", "3", 5000),
        ("cifar10/test.parquet", (10000, 2), "label", "3", 1000),
        ("mrpc/dev.tsv", (408, 5), "Quality", "1", 279),
        ("mrpc/train.tsv", (3668, 5), "Quality", "1", 2474),
        ("rte/dev.tsv", (277, 4), "label", "entailment", 146),
        ("rte/train.tsv", (2490, 4), "label", "entailment", 1249),
        ("sst2/dev.tsv", (872, 2), "label", "1", 444),
        ("sst2/train.tsv", (67349, 2), "label", "1", 37569),
        ("stsb/dev.tsv", (1500, 10), "score", None, 0),
        ("stsb/train.tsv", (5749, 10), "score", None, 0),
        ("shakespeare/shakespeare_by_role.csv", (30913, 2), "user", None, 0),
        ("wine_quality/winequality-red.csv", (1599, 12), "quality", None, 0),
        ("wine_quality/winequality-white.csv", (4898, 12), "quality", None, 0),
        (
            "pneumoniamnist/pneumoniamnist_balanced.npz:test_images,test_labels",
            (468, 2),
            "label",
            "1",
            234,
        ),
    ],
)
def test_every_row_is_read(public_data, name, shape, label, value, count):
    schema = Schema(label=label)
    frame = read_table(public_data / name, schema)
    assert frame.shape == shape
    assert list(Cells(frame, schema.label, schema).keys()).count(value) == count
