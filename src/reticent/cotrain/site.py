"""One holder of private rows in federated co-training (Abourayya et al., AAAI 2025).

A site reveals one hard label a pool row each round. Without an epsilon those labels carry no
formal guarantee. With one, all its votes and models together are (ε, δ)-differentially private.
"""

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from reticent.cotrain.learners import Learner, build_learner, check_learner
from reticent.cotrain.messages import Claim, Consensus, Terms, Vote, compact
from reticent.cotrain.rows import Rows, align_rows, as_rows, count_rows, count_shared_rows
from reticent.cotrain.training import Training
from reticent.errors import InputError
from reticent.store.card import PrivacyCard

if TYPE_CHECKING:
    from reticent.dp.recipe import Recipe


class Site:
    """Private rows `X` with labels `y`, and the model that learns from them.

    `estimator` is any scikit-learn classifier, which is cloned, or one of "tree", "forest",
    "linear" and "mlp". With an `epsilon`, `X` must be numbers scaled by public knowledge alone.
    """

    def __init__(
        self,
        estimator: Any,
        X: Rows,
        y: ArrayLike,
        *,
        epsilon: float = math.inf,
        delta: float | None = None,
        recipe: "Recipe | None" = None,
        seed: int | None = None,
    ) -> None:
        check_learner(estimator)
        self._estimator = estimator
        self._rows, self._targets = as_rows(X), np.asarray(y)
        self._training = Training(epsilon, delta, recipe, seed)
        self._joined: tuple[Terms, Learner] | None = None
        self._round = 0
        rows = count_rows(self._rows)
        if rows == 0 or self._targets.shape != (rows,) or pd.isna(self._targets).any():
            raise InputError(
                f"A site needs some rows and one label for each, none missing. X has {rows} rows "
                f"and y has the shape {self._targets.shape}."
            )
        if delta is not None and not self._training.private:
            raise InputError("A delta protects nothing without an epsilon. Give both.")

    @property
    def model(self) -> Any:
        """The scikit-learn estimator or torch module, as trained so far."""
        return self._session()[1].model

    def predict(self, X: Rows) -> NDArray[Any]:
        """The class of each row."""
        terms, learner = self._session()
        return terms.classes[learner.predict(align_rows(X, terms.pool, "The rows to predict"))]

    def held_classes(self) -> NDArray[Any]:
        """The classes among this site's rows, which a site with an epsilon does not tell."""
        if self._training.private:
            raise InputError(
                "With an epsilon the classes cannot be read from private rows. Give `classes`."
            )
        return np.unique(self._targets)

    def join(self, name: str, terms: Terms) -> Claim:
        """Accepts the terms and trains on the private rows alone."""
        if self._joined and self._training.private:
            raise InputError(
                "This site has already spent its epsilon. A new Site on the same rows spends it "
                "again, and the two runs compose."
            )
        rows = align_rows(self._rows, terms.pool, f"The rows of {name}")
        labels = pd.Index(terms.classes).get_indexer(self._targets)
        if (labels < 0).any():
            raise InputError(
                f"Row {labels.argmin()} of {name} has a label that is not among the classes "
                f"{terms.classes.tolist()}. Add the class, or correct the row."
            )
        if shared := count_shared_rows(rows, terms.pool):
            warnings.warn(
                f"The pool matches {shared} of the rows of {name}. If they are the same records, "
                "take them out of the pool: it is public, and votes on them tell the most.",
                stacklevel=2,
            )
        learner = build_learner(self._estimator, rows, labels, terms, self._training)
        self._joined, self._round = (terms, learner), 1
        learner.train(None)
        if (guarantee := learner.guarantee) is None:
            return Claim(PrivacyCard(stage=name, epsilon=None))
        return Claim(guarantee.card().replace(stage=name), (*guarantee.spent, guarantee.release))

    def vote(self) -> Vote:
        terms, learner = self._session()
        return Vote(self._round, compact(learner.predict(terms.pool), len(terms.classes)))

    def learn(self, consensus: Consensus) -> None:
        self._session()[1].train(consensus)
        self._round = consensus.round + 1

    def _session(self) -> tuple[Terms, Learner]:
        if self._joined is None:
            raise InputError("This site has not trained yet. Pass it to simulate() first.")
        return self._joined
