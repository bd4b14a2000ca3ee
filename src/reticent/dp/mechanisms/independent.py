"""DP-SGD (arXiv 1607.00133): C is the identity, so each step has noise of its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from reticent.dp.participation import FixedOrder, Participation, Poisson
from reticent.dp.randomness import Floats, WhiteNoise
from reticent.dp.workloads import Array, Workload


@dataclass(frozen=True)
class Independent:
    steps: int
    name = "independent"
    rmse_lower_bound = None

    @classmethod
    def design(cls, workload: Workload, participation: Participation) -> Self:
        return cls(workload.steps)

    def encoder(self) -> Array:
        return np.eye(self.steps)

    def sensitivity(self, participation: Participation) -> float:
        match participation:
            case FixedOrder():
                return math.sqrt(participation.most_participations)
            case Poisson():
                return 1.0

    def step_errors(self, workload: Workload) -> Array:
        return workload.squared_row_norms()

    def noise(self, white: WhiteNoise) -> Iterator[Floats]:
        return map(white.row, range(self.steps))
