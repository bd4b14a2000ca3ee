"""The optimal multi-epoch matrix factorization (arXiv 2211.06530), for a fixed order only."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from scipy.linalg import solve_triangular

from reticent.dp.mechanisms.optimum import optimal_encoder
from reticent.dp.participation import FixedOrder, Participation
from reticent.dp.randomness import Floats, WhiteNoise
from reticent.dp.workloads import Array, Workload
from reticent.errors import InputError

MAX_STEPS = 10_000
NOISE_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class Dense:
    """Any invertible lower-triangular C."""

    matrix: Array = field(repr=False)
    rmse_lower_bound: float | None = None
    name = "dense"

    @staticmethod
    @lru_cache(maxsize=4)
    def design(workload: Workload, participation: Participation) -> "Dense":
        order = _fixed(participation)
        if workload.steps > MAX_STEPS:
            raise InputError(
                f"The dense mechanism plans at most {MAX_STEPS:,} steps, not {workload.steps:,}. "
                "Use larger batches, fewer epochs or the mechanism 'auto'."
            )
        return Dense(*optimal_encoder(workload, order))

    def encoder(self) -> Array:
        return self.matrix.copy()

    def sensitivity(self, participation: Participation) -> float:
        return _fixed(participation).sensitivity(self.matrix)

    def step_errors(self, workload: Workload) -> Array:
        decoder = solve_triangular(self.matrix, workload.matrix().T, lower=True, trans="T").T
        return np.square(decoder).sum(axis=1)

    def noise(self, white: WhiteNoise) -> Iterator[Floats]:
        """Makes a block of steps at a time from regenerated Z, so memory does not grow with n."""
        steps = len(self.matrix)
        inverse = solve_triangular(self.matrix, np.eye(steps), lower=True).astype(white.dtype)
        held = min(steps, max(1, NOISE_BYTES // (white.width * inverse.itemsize)))
        block = np.empty((held, white.width), white.dtype)
        for start in range(0, steps, held):
            stop = min(start + held, steps)
            weights = inverse[start:stop, :stop]
            for part in white.parts():
                block[: stop - start, part] = weights @ white.block(range(stop), part)
            yield from (row.copy() for row in block[: stop - start])


def _fixed(participation: Participation) -> FixedOrder:
    if not isinstance(participation, FixedOrder):
        raise InputError(
            "The dense mechanism is private for a fixed order only. "
            "Use the sampling 'fixed', or the mechanism 'independent'."
        )
    return participation
