"""Batches, drawn from the very description of participation that is accounted."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from reticent.dp.participation import FixedOrder, Participation, Poisson, Separated
from reticent.dp.randomness import gaussians

Indices = NDArray[np.intp]


def sampler(participation: Participation, rows: int, key: bytes) -> Callable[[int], Indices]:
    """Gives the rows of each step. Asking twice for a step gives the same rows."""
    # Shuffled once, since files are often sorted by label. Step t draws from the stream t + 1.
    order = np.argsort(gaussians(key, 0, rows))
    match participation:
        case FixedOrder(stride=stride):
            return lambda step: order[step % stride :: stride]
        case Separated():
            return _separated_sampler(participation, order, key)
        case Poisson(groups=groups, rate_in_group=rate):

            def sample(step: int) -> Indices:
                group = order[step % groups :: groups]
                return group[_poisson_sample(len(group), rate, key, step + 1)]

            return sample


def _separated_sampler(rule: Separated, order: Indices, key: bytes) -> Callable[[int], Indices]:
    """Cuts the epoch into the widest windows that keep the separation, and reshuffles in each."""
    stride = rule.stride
    width = stride - rule.separation + 1
    windows = np.arange(len(order)) % stride // width

    @lru_cache(maxsize=1)
    def shuffled(first_step: int) -> Indices:
        members = order[windows == first_step % stride // width]
        return members[np.argsort(gaussians(key, first_step + 1, len(members)))]

    def sample(step: int) -> Indices:
        offset = step % stride % width
        length = min(width, stride - (step - offset) % stride)
        return shuffled(step - offset)[offset::length]

    return sample


def _poisson_sample(rows: int, rate: float, key: bytes, stream: int) -> Indices:
    """Walks from one sampled row to the next by geometric gaps, in time that follows the batch."""
    if rate == 1:
        return np.arange(rows)
    draws = math.ceil(rows * rate) + 1
    while True:
        log_uniforms = log_ndtr(gaussians(key, stream, draws))
        positions = np.cumsum(np.floor(log_uniforms / math.log1p(-rate)) + 1) - 1
        if positions[-1] >= rows:
            return positions[positions < rows].astype(np.intp)
        draws *= 2
