"""Learners with gradients, which train for a period of steps between votes.

Under differential privacy, one trainer covers all rounds with one plan, one order and one step
counter. The pool is public and the consensus is made of earlier releases, so the pool's gradient
is added outside the clipped sum, and every vote is post-processing.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reticent.cotrain.estimators import Classifier
from reticent.cotrain.messages import UNLABELLED, Consensus, Labels, Terms
from reticent.cotrain.rows import Rows
from reticent.cotrain.training import Training
from reticent.dp.recipe import Protection, Recipe, table_trainer
from reticent.errors import InputError
from reticent.nets.table import build_net

POOL_BATCH = 256
# The share of its steps that a network takes before its first vote.
LOCAL_SHARE = 0.5
# Votes come before the learning rate has cooled, so they are cast by a moving average of the
# weights over about this share of the steps.
AVERAGED_SHARE = 0.08


class NetworkLearner:
    """A built-in network. After the first vote, each step takes a private and a pool batch."""

    def __init__(
        self, kind: str, rows: Rows, labels: Labels, terms: Terms, training: Training
    ) -> None:
        features = _features(rows)
        self._pool = _features(terms.pool)
        self._rounds = terms.rounds
        self._pool_sampler = np.random.default_rng(training.seed)
        self.model = build_net(kind, features.shape[1], len(terms.classes), seed=training.seed)
        self._stepped = deepcopy(self.model)
        self._trainer = table_trainer(
            self._stepped,
            features.numpy(),
            labels.astype(np.int64),
            training.recipe or Recipe(),
            Protection(training.epsilon, training.delta),
        )
        self.model.to(self._device)
        self.guarantee = self._trainer.guarantee if training.private else None

    def train(self, consensus: Consensus | None) -> None:
        pool_loss = None if consensus is None else self._pool_loss(consensus.labels)
        for _ in range(self._trainer.completed, self._period_end(consensus)):
            self._trainer.step(pool_loss)
            self._average()

    def predict(self, rows: Rows) -> Labels:
        with torch.no_grad():
            logits = self.model.eval()(_features(rows).to(self._device))
        return logits.argmax(dim=1).cpu().numpy()

    @property
    def _device(self) -> torch.device:
        return next(self._stepped.parameters()).device

    @torch.no_grad()
    def _average(self) -> None:
        span = min(self._trainer.completed, max(1, AVERAGED_SHARE * len(self._trainer)))
        for mean, now in zip(self.model.parameters(), self._stepped.parameters(), strict=True):
            mean.lerp_(now, 1 / span)

    def _period_end(self, consensus: Consensus | None) -> int:
        steps = len(self._trainer)
        if self._rounds == 0 or (consensus is not None and consensus.final):
            return steps
        local = int(np.ceil(LOCAL_SHARE * steps))
        rounds_done = 0 if consensus is None else consensus.round
        return local + (steps - local) * rounds_done // self._rounds

    def _pool_loss(self, labels: Labels) -> Callable[[nn.Module], Tensor] | None:
        labelled = np.flatnonzero(labels != UNLABELLED)
        if not len(labelled):
            return None
        targets = torch.from_numpy(labels.astype(np.int64))

        def loss(model: nn.Module) -> Tensor:
            batch = torch.from_numpy(self._pool_sampler.choice(labelled, POOL_BATCH))
            logits = model(self._pool[batch].to(self._device))
            return nn.functional.cross_entropy(logits, targets[batch].to(self._device))

        return loss


class TaughtLearner(Classifier):
    """An estimator that never sees a private row: it fits the pool as a DP network labels it."""

    def __init__(self, estimator: Any, teacher: NetworkLearner, terms: Terms) -> None:
        super().__init__(estimator, terms)
        self._teacher, self._pool = teacher, terms.pool
        self.guarantee = teacher.guarantee

    def train(self, consensus: Consensus | None) -> None:
        self._teacher.train(consensus)
        self.fit(self._pool, self._teacher.predict(self._pool))


def _features(rows: Rows) -> Tensor:
    try:
        return torch.from_numpy(np.array(rows, dtype=np.float32, order="C")).flatten(1)
    except (ValueError, TypeError, IndexError):
        raise InputError(
            "Networks, and all sites with an epsilon, take a dense table of numbers. Encode the "
            "rows first, by rules that come from public knowledge or from the pool."
        ) from None
