"""Training as a linear map A from gradients to models (arXiv 2211.06530)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from reticent.errors import InputError

Array = NDArray[np.float64]

MAX_STEPS = 10_000_000
FINAL_RATE = 0.05


@dataclass(frozen=True)
class Workload:
    """SGD with momentum, whose rate falls linearly over the last `cooldown` of the steps."""

    steps: int
    momentum: float = 0.0
    cooldown: float = 0.0

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"A run has 1 to {MAX_STEPS:,} steps, not {self.steps:,}.")
        if not 0 <= self.momentum < 1:
            raise InputError(f"Momentum must be at least 0 and below 1, not {self.momentum}.")
        if not 0 <= self.cooldown <= 1:
            raise InputError(f"The cooldown is a fraction from 0 to 1, not {self.cooldown}.")

    def rates(self) -> Array:
        cooling = int(self.cooldown * self.steps)
        return np.concatenate([np.ones(self.steps - cooling), np.linspace(1, FINAL_RATE, cooling)])

    def matrix(self) -> Array:
        velocities = np.tril(toeplitz(self.momentum ** np.arange(self.steps)))
        return np.cumsum(self.rates()[:, None] * velocities, axis=0)

    def squared_row_norms(self) -> Array:
        """The model's variance at each step under white gradient noise, without building A."""
        rates, momentum = self.rates(), self.momentum
        velocity_variance = lfilter([1.0], [1.0, -(momentum**2)], np.ones(self.steps))
        covariance = lfilter([1.0], [1.0, -momentum], rates * velocity_variance)
        return np.cumsum(2 * rates * covariance - rates**2 * velocity_variance)
