"""Batches, drawn from the very description of participation that is accounted."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from reticent.dp.participation import FixedOrder, Participation, Poisson
from reticent.dp.randomness import gaussians

Indices = NDArray[np.intp]


def sampler(participation: Participation, rows: int, key: bytes) -> Callable[[int], Indices]:
    """Gives the rows of each step. Asking twice for a step gives the same rows."""
    match participation:
        case FixedOrder(stride=stride):
            # Shuffled once, since files are often sorted by label, and never again.
            order = np.argsort(gaussians(key, 0, rows))
            return lambda step: order[step % stride :: stride]
        case Poisson(rate=rate):
            return lambda step: _poisson_sample(rows, rate, key, step)


def _poisson_sample(rows: int, rate: float, key: bytes, step: int) -> Indices:
    """Walks from one sampled row to the next by geometric gaps, in time that follows the batch."""
    if rate == 1:
        return np.arange(rows)
    draws = math.ceil(rows * rate) + 1
    while True:
        log_uniforms = log_ndtr(gaussians(key, step, draws))
        positions = np.cumsum(np.floor(log_uniforms / math.log1p(-rate)) + 1) - 1
        if positions[-1] >= rows:
            return positions[positions < rows].astype(np.intp)
        draws *= 2
