"""Lower-triangular Toeplitz matrices as power series, so that nothing is n × n."""

import numpy as np
from scipy.linalg import toeplitz
from scipy.signal import fftconvolve

from reticent.dp.workloads import Array, Workload


def lower_toeplitz(coefficients: Array, steps: int) -> Array:
    column = np.pad(coefficients[:steps], (0, max(0, steps - len(coefficients))))
    return toeplitz(column, np.zeros(steps))


def reciprocal(coefficients: Array, length: int) -> Array:
    """The first column of the inverse, by Newton's iteration."""
    padded = np.pad(coefficients, (0, max(0, length - len(coefficients))))
    inverse = 1 / padded[:1]
    while (known := len(inverse)) < length:
        residual = fftconvolve(padded[: 2 * known], inverse)[known : min(2 * known, length)]
        inverse = np.concatenate([inverse, -fftconvolve(residual, inverse)[: len(residual)]])
    return inverse


def toeplitz_errors(coefficients: Array, workload: Workload) -> Array:
    """The squared row norms of A·C⁻¹, exactly, for any learning rates."""
    steps, rates = workload.steps, workload.rates()
    response = workload.velocities(reciprocal(coefficients, steps))
    if (rates == rates[0]).all():
        return np.cumsum(np.square(rates[0] * np.cumsum(response)))
    # The covariance of velocity and position at t is Σ r[j]·u[m]·u[a] over j − m + a = t, m ≤ a
    # and m ≤ j. Without the last condition it is a convolution.
    autocorrelation = fftconvolve(response, response[::-1])[steps - 1 :]
    covariance = fftconvolve(rates, autocorrelation)[:steps] - _ordered_triples(rates, response)
    return np.cumsum(2 * rates * covariance - rates**2 * np.cumsum(response**2))


def _ordered_triples(rates: Array, response: Array) -> Array:
    """Σ r[j]·u[m]·u[a] over j < m ≤ a, for each j − m + a, by merging intervals of doubling width.

    Each interval keeps the sums over its own triples, over its pairs j < m by width + j − m, and
    over its pairs m ≤ a by a − m.
    """
    steps = len(rates)
    padding = (1 << (steps - 1).bit_length()) - steps
    r, u = np.pad(rates, (0, padding)), np.pad(response, (0, padding))
    triples, early, late = np.zeros((len(u), 1)), np.zeros((len(u), 1)), np.square(u)[:, None]

    def product(left: Array, right: Array, shift: int) -> Array:
        return np.pad(fftconvolve(left, right, axes=1), ((0, 0), (shift, 1 - shift)))

    while len(triples) > 1:
        width = triples.shape[1]
        r_left = r.reshape(-1, width)[::2]
        u_left, u_right = u.reshape(-1, width)[::2], u.reshape(-1, width)[1::2]
        triples = triples.reshape(-1, 2 * width)
        triples += product(r_left, late[1::2], 0) + product(early[::2], u_right, 0)
        early_inside, late_inside = early[::2] + early[1::2], late[::2] + late[1::2]
        early, late = product(r_left, u_right[:, ::-1], 1), product(u_left[:, ::-1], u_right, 1)
        early[:, width:] += early_inside
        late[:, :width] += late_inside
    return triples[0, :steps]
