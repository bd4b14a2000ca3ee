"""Minimises tr(AᵀA X⁻¹) over X = CᵀC of sensitivity 1, by a fixed point on the Lagrange dual.

Each pattern's block of X is held diagonal with trace 1, and has a positive definite multiplier U.
Every iterate gives a feasible X and a lower bound, and the gap between them is the certificate.
Privacy never rests on this file: sensitivity is computed afterwards, from the C that it returns.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, solve_triangular, svdvals

from reticent.dp.mechanisms.series import lower_toeplitz
from reticent.dp.mechanisms.stamped import lower_encoder
from reticent.dp.mechanisms.toeplitz import best_toeplitz
from reticent.dp.participation import FixedOrder
from reticent.dp.workloads import Array, Workload

HISTORY = 10
_SETBACK = 2e-5  # An accelerated step that lowers the bound by more is taken back.
_LEAST_RATE = 1e-3  # Of the largest. A rate of zero would leave X singular.

# A block-diagonal matrix, as one stack of blocks for each length of pattern.
Blocks = list[Array]


@dataclass(frozen=True)
class Effort:
    """When to stop: at this relative gap in rmse, or after so many iterations."""

    gap: float = 2e-5
    iterations: int = 300


@dataclass(frozen=True)
class _Iterate:
    lower_bound: float
    error: float
    factor: Array  # The feasible X is factor @ factor.T.
    next_logs: Blocks


def optimal_encoder(
    workload: Workload,
    order: FixedOrder,
    effort: Effort,
    on_progress: Callable[[int, int], None] | None = None,
) -> tuple[Array, float]:
    """The lower-triangular C, and a bound below the rmse of every C with Σ|X[p,p]| ≤ 1."""
    patterns = order.patterns()
    by_pattern = np.concatenate([rows.ravel() for rows in patterns])
    rates = workload.rates()
    scale = rates.max()

    def columns_at(rates: Array) -> Array:
        scaled = Workload(workload.steps, workload.momentum, schedule=tuple(rates / scale))
        return np.ascontiguousarray(scaled.matrix().T[by_pattern])

    columns = columns_at(np.maximum(rates, _LEAST_RATE * scale))
    gram = columns @ columns.T

    logs = _warm_start(columns[np.argsort(by_pattern)], workload.momentum, order)
    best = latest = _iterate(columns, gram, logs)
    lower_bound = best.lower_bound
    history: deque[tuple[Array, Array]] = deque(maxlen=HISTORY)
    for _ in range(effort.iterations):
        gap = math.sqrt(best.error / lower_bound) - 1
        if gap <= effort.gap:
            break
        if on_progress:
            on_progress(max(0, int(100 * math.log(gap) / math.log(effort.gap))), 100)
        history.append((_flatten(logs), _flatten(latest.next_logs)))
        logs = _unflatten(_extrapolate(history), logs)
        trial = _iterate(columns, gram, logs)
        if len(history) > 1 and not trial.lower_bound >= latest.lower_bound * (1 - _SETBACK):
            history.clear()
            logs = latest.next_logs
            trial = _iterate(columns, gram, logs)
        latest = trial
        lower_bound = max(lower_bound, latest.lower_bound)
        best = min(best, latest, key=lambda iterate: iterate.error)

    if rates.min() < _LEAST_RATE * scale:
        # Any multipliers give a bound, and it has to be one for the true rates.
        multipliers = _multipliers(logs)
        whitened = _times([_spectral(u, np.sqrt) for u in multipliers], columns_at(rates))
        lower_bound = _dual_bound(svdvals(whitened), multipliers)
    factor = best.factor[np.argsort(by_pattern)]
    return lower_encoder(factor @ factor.T), float(scale * np.sqrt(lower_bound / workload.steps))


def _warm_start(columns: Array, momentum: float, order: FixedOrder) -> Blocks:
    """At the optimum U is the blocks of X⁻¹AᵀAX⁻¹, so start from those of a good Toeplitz X."""
    steps = order.steps
    coefficients = best_toeplitz(steps, momentum, min(order.stride, steps)).coefficients
    encoder = lower_toeplitz(coefficients, steps)
    encoder /= np.linalg.norm(encoder, axis=0)
    decoder = solve_triangular(encoder, columns, lower=True, trans="T")
    rows = solve_triangular(encoder, decoder, lower=True)
    return [_logarithm(rows[pattern] @ rows[pattern].mT) for pattern in order.patterns()]


def _logarithm(blocks: Array) -> Array:
    """Rounding can leave the least eigenvalues of a positive definite block below zero."""
    return _spectral(blocks, lambda values: np.log(np.maximum(values, values[:, -1:] * 1e-15)))


def _multipliers(logs: Blocks) -> Blocks:
    return [_level_diagonal(_spectral(log, np.exp)) for log in logs]


def _dual_bound(singular_values: Array, multipliers: Blocks) -> float:
    """From the singular values of A·U^½."""
    return singular_values.sum() ** 2 / sum(u[:, 0, 0].sum() for u in multipliers)


def _iterate(columns: Array, gram: Array, logs: Blocks) -> _Iterate:
    """Evaluates the multipliers exp(logs). `columns` is Aᵀ and `gram` is AᵀA."""
    multipliers = _multipliers(logs)
    roots = [_spectral(u, np.sqrt) for u in multipliers]
    values, vectors = eigh(_times(roots, _times(roots, gram).T), driver="evd", overwrite_a=True)
    singular = np.sqrt(np.maximum(values, values[-1] * np.finfo(float).eps))
    lower_bound = _dual_bound(singular, multipliers)

    # The Lagrangian is least at X = U^-½ (U^½ AᵀA U^½)^½ U^-½ = factor @ factor.T.
    factor = _times([_spectral(root, np.reciprocal) for root in roots], vectors * np.sqrt(singular))
    repairs, next_logs = [], []
    for u, rows in zip(multipliers, _split(factor, multipliers), strict=True):
        x = rows @ rows.mT
        w = x @ u @ x
        lengths = np.sqrt(np.diagonal(w, axis1=1, axis2=2))
        shares = lengths / lengths.sum(axis=1, keepdims=True)
        next_logs.append(_logarithm(w / _outer(shares)))
        scale = _outer(np.sqrt(shares))
        repairs.append(scale * _spectral(scale * x, lambda value: value**-0.5))

    undo = [root @ np.linalg.inv(repair) for root, repair in zip(roots, repairs, strict=True)]
    decoder = (vectors / np.sqrt(singular)).T @ _times(undo, columns)
    return _Iterate(lower_bound, np.square(decoder).sum(), _times(repairs, factor), next_logs)


def _extrapolate(history: deque[tuple[Array, Array]]) -> Array:
    """Anderson acceleration: the mix of recent images whose residuals cancel best."""
    points, images = np.array(history).transpose(1, 0, 2)
    residuals = images - points
    mix = np.linalg.lstsq(np.diff(residuals, axis=0).T, residuals[-1], rcond=1e-8)[0]
    correction = mix @ np.diff(images, axis=0)
    # A long jump in the logarithm would leave the multipliers too ill-conditioned to evaluate.
    return images[-1] - correction / max(1.0, np.abs(correction).max())


def _level_diagonal(blocks: Array) -> Array:
    """Rescales each block to a constant diagonal, as it has at the optimum."""
    diagonal = np.diagonal(blocks, axis1=1, axis2=2)
    return blocks * _outer(np.sqrt(diagonal.mean(axis=1, keepdims=True) / diagonal))


def _spectral(blocks: Array, function: Callable[[Array], Array]) -> Array:
    values, vectors = np.linalg.eigh(blocks)
    return (vectors * function(values)[:, None, :]) @ vectors.mT


def _outer(vectors: Array) -> Array:
    return vectors[:, :, None] * vectors[:, None, :]


def _split(matrix: Array, like: Blocks) -> Blocks:
    """The rows of a matrix that each block acts on."""
    ends = np.cumsum([stack.shape[0] * stack.shape[1] for stack in like])
    pieces = zip(np.split(matrix, ends[:-1]), like, strict=True)
    return [rows.reshape(*stack.shape[:2], -1) for rows, stack in pieces]


def _times(blocks: Blocks, matrix: Array) -> Array:
    pieces = zip(blocks, _split(matrix, blocks), strict=True)
    return np.concatenate([(stack @ rows).reshape(-1, matrix.shape[1]) for stack, rows in pieces])


def _flatten(blocks: Blocks) -> Array:
    return np.concatenate([stack.ravel() for stack in blocks])


def _unflatten(values: Array, like: Blocks) -> Blocks:
    pieces = np.split(values, np.cumsum([stack.size for stack in like])[:-1])
    return [piece.reshape(stack.shape) for piece, stack in zip(pieces, like, strict=True)]
