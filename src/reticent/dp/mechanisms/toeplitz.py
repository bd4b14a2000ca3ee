"""Banded Toeplitz noise (arXiv 2405.15913): one short list of coefficients for any length of run.

It is optimized for the workload's momentum at a constant learning rate.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, repeat
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from scipy.signal import fftconvolve
from scipy.special import binom

from reticent.dp.mechanisms.base import Brief, Mechanism, Settings
from reticent.dp.mechanisms.series import lower_toeplitz, reciprocal, toeplitz_errors
from reticent.dp.noise import autoregressive
from reticent.dp.participation import Participation
from reticent.dp.randomness import Floats, WhiteNoise
from reticent.dp.sensitivity import toeplitz_sensitivity
from reticent.dp.workloads import Array, Workload
from reticent.errors import InputError

MAX_BANDS = 10_000
_HORIZON = 32  # The response to one step's noise has settled after this many widths of the band.


@dataclass(frozen=True, eq=False)
class Toeplitz(Mechanism):
    steps: int
    coefficients: Array = field(repr=False)

    name = "toeplitz"
    options = ("bands",)

    def __post_init__(self) -> None:
        if self.coefficients.ndim != 1 or not self.coefficients[0]:
            raise InputError("A Toeplitz C is a list of coefficients, the first of them not zero.")
        check_bands(type(self), self.steps, self.bands)

    @classmethod
    def design(cls, brief: Brief) -> Self:
        steps = brief.workload.steps
        check_bands(cls, steps, brief.bands, brief.participation)
        return cls(steps, best_toeplitz(steps, brief.workload.momentum, brief.bands).coefficients)

    @classmethod
    def from_arrays(cls, steps: int, arrays: Mapping[str, Array], settings: Settings) -> Self:
        return cls(steps, arrays["coefficients"])

    def arrays(self) -> dict[str, Array]:
        return {"coefficients": self.coefficients}

    @classmethod
    def most_bands(cls, steps: int) -> int:
        return min(steps, MAX_BANDS)

    @property
    def bands(self) -> int:
        return len(self.coefficients)

    def encoder(self, steps: int) -> Array:
        return lower_toeplitz(self.coefficients, steps)

    def sensitivity(self, participation: Participation) -> float:
        return toeplitz_sensitivity(self.coefficients, participation)

    def step_errors(self, workload: Workload) -> Array:
        return toeplitz_errors(self.coefficients, workload)

    def noise(self, white: WhiteNoise, start: int, buffers: int) -> Iterator[Floats]:
        count, lags = block_length(self.bands, buffers), self.bands - 1
        rows = [np.pad(self.coefficients[::-1], (row, count - 1 - row)) for row in range(count)]
        blocks = repeat(solved(np.array(rows)))
        return islice(autoregressive(white, blocks, lags), start, self.steps)


def check_bands(
    kind: type[Mechanism], steps: int, bands: int, participation: Participation | None = None
) -> None:
    most = min(kind.most_bands(steps), participation.separation if participation else steps)
    if bands > most:
        raise InputError(
            f"For this run {kind.name} has at most {most:,} bands, not {bands:,}. "
            "Use fewer, or the mechanism blt, whose noise spans any number of steps."
        )


def block_length(bands: int, buffers: int) -> int:
    """How many steps of banded noise to make at once."""
    return min(max(8, min(bands, 32)), buffers - (bands - 1))


def solved(rows: Array) -> Array:
    """From consecutive rows of a banded C, the map from earlier noise and Z to their noise."""
    lags = rows.shape[1] - len(rows)
    known = np.hstack([-rows[:, :lags], np.eye(len(rows))])
    return solve_triangular(rows[:, lags:], known, lower=True, check_finite=False)


@dataclass(frozen=True)
class BestToeplitz:
    coefficients: Array  # Of norm 1.
    rmse: float  # For one participation, as the optimizer reckons it.


@lru_cache(maxsize=64)
def best_toeplitz(steps: int, momentum: float, bands: int) -> BestToeplitz:
    """Minimises ‖c‖² · ‖A C⁻¹‖², from the square root of A."""
    horizon = min(steps, _HORIZON * (bands + round(1 / (1 - momentum))))
    weights = steps - np.arange(horizon, dtype=float)
    weights[-bands:] += (steps - horizon) * (steps - horizon + 1) / 2 / bands
    workload = np.cumsum(momentum ** np.arange(horizon))

    def log_error(c: Array) -> tuple[float, Array]:
        inverse = reciprocal(c, horizon)
        decoder = fftconvolve(workload, inverse)[:horizon]
        error = weights @ decoder**2
        slope = fftconvolve(decoder, inverse)[:horizon]
        gradient = -fftconvolve(weights * decoder, slope[::-1])[horizon - 1 :][:bands]
        if not np.isfinite(gradient).all() or not np.isfinite(error):
            return 1e3, np.zeros(bands)  # The inverse explodes, so the line search must back off.
        return np.log(error * (c @ c)), 2 * gradient / error + 2 * c / (c @ c)

    lags = np.arange(bands)
    root = np.abs(binom(-0.5, lags))
    start = np.convolve(root, root * momentum**lags)[:bands]
    # A decreasing start has a stable inverse, and a long one makes the first step a small one.
    start *= 30 / np.linalg.norm(start)
    with np.errstate(all="ignore"):
        limits = {"maxiter": 200, "ftol": 1e-8, "gtol": 1e-9}
        best = minimize(log_error, start, jac=True, method="L-BFGS-B", options=limits)
    return BestToeplitz(best.x / np.linalg.norm(best.x), np.sqrt(np.exp(best.fun) / steps))
