"""How far one example with vector gradients of norm 1 can move C·G, under zero-out adjacency.

Every guarantee rests on this file. Each rule refuses a C or a participation it does not hold for.
"""

import math

import numpy as np

from reticent.dp.participation import FixedOrder, Participation, Poisson, Separated
from reticent.dp.workloads import Array
from reticent.errors import InputError

_ROUNDING = 1e-9


def general_sensitivity(gram: Array, order: FixedOrder) -> float:
    """For any C with CᵀC = `gram`, stamped along the diagonal to fill the run (arXiv 2211.06530).

    Takes the smaller of two valid bounds. The maximum over ±1 signs is not one of them: it holds
    for scalar gradients only.
    """
    size = len(gram)
    in_one_stamp = np.zeros(min(order.stride, order.steps))
    for patterns in FixedOrder(size, order.stride).patterns():
        blocks = gram[patterns[:, :, None], patterns[:, None, :]]
        bounds = np.abs(blocks).sum(axis=(1, 2))
        loose = bounds > blocks.sum(axis=(1, 2)) * (1 + _ROUNDING)
        by_spectrum = patterns.shape[1] * np.linalg.eigvalsh(blocks[loose])[:, -1]
        bounds[loose] = np.minimum(bounds[loose], by_spectrum)
        in_one_stamp[patterns[:, 0]] = bounds
    total = np.zeros_like(in_one_stamp)
    for start in range(0, order.steps, size):
        total += np.roll(in_one_stamp, start)
    return math.sqrt(total.max())


def banded_sensitivity(squared_norms: Array, bands: int, participation: Participation) -> float:
    """From C's squared column norms, where participations never interact (arXiv 2306.08153)."""
    if bands > participation.separation:
        raise InputError(
            f"This noise spans {bands:,} steps, and {participation.name} sampling keeps an "
            f"example's steps only {participation.separation:,} apart. Use fewer bands."
        )
    match participation:
        case Poisson():
            return math.sqrt(squared_norms.max())
        case FixedOrder():
            return math.sqrt(max(squared_norms[p].sum(1).max() for p in participation.patterns()))
        case Separated():
            return math.sqrt(_heaviest_schedule(squared_norms, participation))


def toeplitz_sensitivity(coefficients: Array, participation: Participation) -> float:
    """For the Toeplitz C whose first column starts with `coefficients` (arXiv 2408.08868)."""
    steps, bands = participation.steps, len(coefficients)
    column = np.pad(coefficients, (0, steps - bands))
    if bands <= participation.separation or isinstance(participation, Poisson):
        return banded_sensitivity(np.cumsum(column**2)[::-1], bands, participation)
    if column.min() < 0 or np.diff(column).max() > 0:
        raise InputError(
            f"This noise spans more steps than lie between an example's ({bands:,} against "
            f"{participation.separation:,}), which is accounted only for coefficients that are "
            "non-negative and non-increasing. Plan again for this run."
        )
    # Only under that condition is the earliest evenly spaced schedule the worst.
    gap, most = participation.separation, participation.most_participations
    response = np.pad(column, (0, -steps % gap)).reshape(-1, gap).cumsum(axis=0)
    response[most:] = response[most:] - response[:-most]
    return float(np.linalg.norm(response.ravel()[:steps]))


def _heaviest_schedule(weights: Array, rule: Separated) -> float:
    """The largest sum of weights over the allowed schedules, by dynamic programming."""
    gap, most = rule.separation, rule.most_participations
    ceiling = most * weights.max()
    if weights[::gap][:most].sum() >= ceiling * (1 - _ROUNDING):
        return float(ceiling)
    best_up_to = np.zeros(len(weights))
    for _ in range(most):
        earlier = np.pad(best_up_to, (gap, 0))[: len(weights)]
        best_up_to = np.maximum.accumulate(weights + earlier)
    return float(best_up_to[-1])
