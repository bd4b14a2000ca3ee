"""In which steps one example can take part, and the sensitivity that follows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reticent.dp.accounting import Release
from reticent.dp.workloads import Array


@dataclass(frozen=True)
class FixedOrder:
    """Each example is in the steps i, i + stride, i + 2·stride, ... for one i."""

    steps: int
    stride: int
    name = "fixed"

    @property
    def most_participations(self) -> int:
        return -(-self.steps // self.stride)

    def patterns(self) -> list[NDArray[np.intp]]:
        """Every pattern of steps, as rows of one array for each length that occurs."""
        count = min(self.stride, self.steps)
        table = np.arange(count)[:, None] + self.stride * np.arange(self.most_participations)
        full = table[:, -1] < self.steps
        return [rows for rows in (table[full], table[~full, :-1]) if rows.size]

    def sensitivity(self, encoder: Array) -> float:
        """Bounds ‖C G‖ over vector gradients of norm 1, by the smaller of two valid bounds.

        The maximum over ±1 signs is not one of them: it holds for scalar gradients only.
        """
        worst = 0.0
        for patterns in self.patterns():
            columns = encoder.T[patterns]
            grams = columns @ columns.mT
            by_entries = np.abs(grams).sum(axis=(1, 2))
            by_spectrum = patterns.shape[1] * np.linalg.eigvalsh(grams)[:, -1]
            worst = max(worst, np.minimum(by_entries, by_spectrum).max())
        return float(np.sqrt(worst))

    def release(self, noise_multiplier: float) -> Release:
        """The sensitivity covers all epochs, so the whole run is one Gaussian release."""
        return Release(noise_multiplier)


@dataclass(frozen=True)
class Poisson:
    """Each example is in each step with probability `rate`, independently and in secret."""

    steps: int
    rate: float
    name = "poisson"

    def release(self, noise_multiplier: float) -> Release:
        return Release(noise_multiplier, self.rate, self.steps)


Participation = FixedOrder | Poisson
