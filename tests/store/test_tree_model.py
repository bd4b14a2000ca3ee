import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from reticent.data.encoding import Encoding
from reticent.data.schema import Column, Schema
from reticent.errors import InputError
from reticent.store.tree_model import read_tree_model, write_tree_model

COLUMNS = {"x": Column(range=(0, 1)), "label": Column(categories=("c", "b", "a"))}
ENCODING = Encoding(Schema(columns=COLUMNS))
X = np.random.default_rng(0).normal(size=(40, ENCODING.width)).astype(np.float32)
Y = np.where(X[:, 0] > 0.5, "a", "c")


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, RandomForestClassifier, DummyClassifier])
def test_logits_follow_the_encodings_classes(tmp_path, kind):
    estimator = kind().fit(X, Y)
    write_tree_model(tmp_path, estimator, ENCODING)
    a, c = estimator.predict_proba(X).T
    probabilities = np.exp(read_tree_model(tmp_path).logits(X))
    np.testing.assert_allclose(probabilities, np.stack([c, 0 * a, a], axis=1), atol=1e-8)


@pytest.mark.parametrize(
    ("field", "value"), [("children_left", 0), ("children_right", 999), ("feature", 2)]
)
def test_a_tree_that_points_outside_itself_is_refused(tmp_path, field, value):
    tree = DecisionTreeClassifier().fit(X, Y)
    getattr(tree.tree_, field)[0] = value
    write_tree_model(tmp_path, tree, ENCODING)
    with pytest.raises(InputError, match="no tree or forest"):
        read_tree_model(tmp_path)


def test_another_estimator_or_a_cut_file_is_refused(tmp_path):
    write_tree_model(tmp_path, LogisticRegression().fit(X, Y), ENCODING)
    with pytest.raises(InputError, match="no tree or forest"):
        read_tree_model(tmp_path)
    file = tmp_path / "model.skops"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="checksum"):
        read_tree_model(tmp_path)
