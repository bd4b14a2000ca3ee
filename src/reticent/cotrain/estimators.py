"""Learners without gradients: any scikit-learn classifier, fitted afresh each round."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from reticent.cotrain.messages import UNLABELLED, Consensus, Labels, Terms
from reticent.cotrain.rows import Rows, stack_rows


class Classifier:
    """A scikit-learn classifier behind class indices. The estimator itself sees class names."""

    def __init__(self, estimator: Any, terms: Terms) -> None:
        self._template = estimator
        self._classes = terms.classes
        self.model: Any = None

    def fit(self, rows: Rows, labels: Labels) -> None:
        # Many classifiers refuse a single class.
        template = self._template if len(np.unique(labels)) > 1 else DummyClassifier()
        self.model = clone(template).fit(rows, self._classes[labels])

    def predict(self, rows: Rows) -> Labels:
        return pd.Index(self._classes).get_indexer(self.model.predict(rows))


class EstimatorLearner(Classifier):
    """Fits the private rows together with the pool rows that the consensus has labelled."""

    guarantee = None

    def __init__(self, estimator: Any, rows: Rows, labels: Labels, terms: Terms) -> None:
        super().__init__(estimator, terms)
        self._rows, self._labels, self._pool = rows, labels, terms.pool

    def train(self, consensus: Consensus | None) -> None:
        if consensus is None:
            self.fit(self._rows, self._labels)
            return
        labelled = consensus.labels != UNLABELLED
        self.fit(
            stack_rows(self._rows, self._pool[labelled]),
            np.concatenate([self._labels, consensus.labels[labelled]]),
        )
