"""In which steps one example can take part. The sampler and the accountant both read this."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from reticent.dp.accounting import Release
from reticent.errors import InputError

Sampling = Literal["fixed", "poisson", "separated"]


@dataclass(frozen=True)
class FixedOrder:
    """Each example is in the steps i, i + stride, i + 2·stride, ... for one i."""

    steps: int
    stride: int
    name: ClassVar[Sampling] = "fixed"

    @property
    def separation(self) -> int:
        return self.stride

    @property
    def most_participations(self) -> int:
        return -(-self.steps // self.stride)

    def patterns(self) -> list[NDArray[np.intp]]:
        """Every pattern of steps, as rows of one array for each length that occurs."""
        count = min(self.stride, self.steps)
        table = np.arange(count)[:, None] + self.stride * np.arange(self.most_participations)
        full = table[:, -1] < self.steps
        return [rows for rows in (table[full], table[~full, :-1]) if rows.size]

    def release(self, noise_multiplier: float) -> Release:
        """The sensitivity covers all epochs, so the whole run is one Gaussian release."""
        return Release(noise_multiplier)


@dataclass(frozen=True)
class Separated:
    """Each example is in any `most_participations` steps or fewer, `separation` or more apart."""

    steps: int
    separation: int
    most_participations: int
    name: ClassVar[Sampling] = "separated"

    def __post_init__(self) -> None:
        if self.separation > self.stride:
            raise InputError(
                f"A separation of {self.separation:,} steps is longer than an epoch, which has "
                f"{self.stride:,}. Lower it, or use fewer epochs."
            )

    @property
    def stride(self) -> int:
        return -(-self.steps // self.most_participations)

    def release(self, noise_multiplier: float) -> Release:
        """The sensitivity covers every such schedule, so the whole run is one Gaussian release."""
        return Release(noise_multiplier)


@dataclass(frozen=True)
class Poisson:
    """Cyclic Poisson sampling (arXiv 2306.08153); with one group, that of DP-SGD.

    The examples are split into fixed groups. Step t takes each member of group t mod `groups`
    independently and in secret, so that a batch holds the share `rate` of all examples on average.
    """

    steps: int
    rate: float
    groups: int = 1
    name: ClassVar[Sampling] = "poisson"

    def __post_init__(self) -> None:
        if self.groups > most_groups(self.rate):
            raise InputError(
                f"Poisson sampling with these batches allows at most {most_groups(self.rate):,} "
                f"bands, not {self.groups:,}. Use fewer bands or smaller batches."
            )

    @property
    def separation(self) -> int:
        return self.groups

    @property
    def rate_in_group(self) -> float:
        return min(1.0, self.groups * self.rate)

    def release(self, noise_multiplier: float) -> Release:
        """An example can be drawn in its own group's steps only, at the rate within the group."""
        return Release(noise_multiplier, self.rate_in_group, -(-self.steps // self.groups))


def most_groups(rate: float) -> int:
    """How many groups can each fill a batch."""
    return math.floor(1 / rate + 1e-9)


Participation = FixedOrder | Separated | Poisson
