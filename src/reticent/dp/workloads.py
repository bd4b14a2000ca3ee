"""Training as a linear map A from gradients to models (arXiv 2211.06530)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from reticent.errors import InputError

Array = NDArray[np.float64]

MAX_STEPS = 10_000_000
FINAL_RATE = 0.05


@dataclass(frozen=True)
class Workload:
    """SGD with momentum. Its learning rates are `schedule`, or else all 1, times a factor that
    falls linearly over the last `cooldown` of the steps."""

    steps: int
    momentum: float = 0.0
    cooldown: float = 0.0
    schedule: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"A run has 1 to {MAX_STEPS:,} steps, not {self.steps:,}.")
        if not 0 <= self.momentum < 1:
            raise InputError(f"Momentum must be at least 0 and below 1, not {self.momentum}.")
        if not 0 <= self.cooldown <= 1:
            raise InputError(f"The cooldown is a fraction from 0 to 1, not {self.cooldown}.")
        if self.schedule is None:
            return
        if len(self.schedule) != self.steps:
            raise InputError(
                f"The schedule has {len(self.schedule):,} learning rates for {self.steps:,} steps. "
                "Give one a step."
            )
        if not all(0 <= rate < math.inf for rate in self.schedule) or not any(self.schedule):
            raise InputError("Learning rates must be finite, not negative, and not all zero.")

    def rates(self) -> Array:
        cooling = int(self.cooldown * self.steps)
        rates = np.ones(self.steps) if self.schedule is None else np.array(self.schedule, float)
        rates[self.steps - cooling :] *= np.linspace(1, FINAL_RATE, cooling)
        return rates

    def first(self, steps: int) -> "Workload":
        """The start of the run."""
        if steps == self.steps:
            return self
        return Workload(steps, self.momentum, schedule=tuple(self.rates()[:steps].tolist()))

    def velocities(self, gradients: Array) -> Array:
        """The momentum buffer after each row of gradients."""
        return lfilter([1.0], [1.0, -self.momentum], gradients, axis=0)

    def matrix(self) -> Array:
        return np.cumsum(self.rates()[:, None] * self.velocities(np.eye(self.steps)), axis=0)

    def squared_row_norms(self) -> Array:
        """The model's variance at each step under white gradient noise, without building A."""
        rates = self.rates()
        velocity_variance = lfilter([1.0], [1.0, -(self.momentum**2)], np.ones(self.steps))
        covariance = self.velocities(rates * velocity_variance)
        return np.cumsum(2 * rates * covariance - rates**2 * velocity_variance)
