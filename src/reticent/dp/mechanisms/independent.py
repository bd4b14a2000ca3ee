"""DP-SGD (arXiv 1607.00133): C is the identity, so each step has noise of its own."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from reticent.dp.mechanisms.base import Brief, Mechanism, Settings
from reticent.dp.participation import Participation, Poisson
from reticent.dp.randomness import Floats, WhiteNoise
from reticent.dp.workloads import Array, Workload


@dataclass(frozen=True)
class Independent(Mechanism):
    steps: int
    name = "independent"

    @classmethod
    def design(cls, brief: Brief) -> Self:
        return cls(brief.workload.steps)

    @classmethod
    def from_arrays(cls, steps: int, arrays: Mapping[str, Array], settings: Settings) -> Self:
        return cls(steps)

    def encoder(self, steps: int) -> Array:
        return np.eye(steps)

    def sensitivity(self, participation: Participation) -> float:
        if isinstance(participation, Poisson):
            return 1.0
        return math.sqrt(participation.most_participations)

    def step_errors(self, workload: Workload) -> Array:
        return workload.squared_row_norms()

    def noise(self, white: WhiteNoise, start: int, buffers: int) -> Iterator[Floats]:
        return map(white.row, range(start, self.steps))
