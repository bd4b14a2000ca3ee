"""Mechanisms held as full matrices, and stamping: I ⊗ C of a shorter one (arXiv 2211.06530).

They are private for a fixed order only.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve, cholesky, solve_triangular

from reticent.dp.mechanisms.base import Brief, Mechanism, Settings
from reticent.dp.noise import regenerated
from reticent.dp.participation import FixedOrder, Participation
from reticent.dp.randomness import Floats, WhiteNoise
from reticent.dp.sensitivity import general_sensitivity
from reticent.dp.workloads import Array, Workload
from reticent.errors import InputError

MAX_SIZE = 10_000
MAX_STAMPS = 1000
_MAX_ENTRIES = 10**9


def stamp_size(name: str, steps: int, stamps: int) -> int:
    if steps % stamps or stamps > MAX_STAMPS:
        raise InputError(
            f"Stamps must divide the {steps:,} steps and be at most {MAX_STAMPS:,}, "
            f"which {stamps:,} does not meet."
        )
    size = steps // stamps
    if size > (most := min(MAX_SIZE, _MAX_ENTRIES // steps)):
        raise InputError(
            f"The {name} mechanism plans at most {most:,} steps a stamp for this run, not "
            f"{size:,}. Use more stamps, or the mechanism auto."
        )
    return size


def lower_encoder(gram: Array) -> Array:
    """The lower-triangular C with CᵀC = gram: Cholesky's factor with the steps reversed."""
    return np.ascontiguousarray(cholesky(gram[::-1, ::-1])[::-1, ::-1])


@dataclass(frozen=True, eq=False)
class Stamped(Mechanism):
    """By default the decoder is the optimal one, A·C⁺."""

    steps: int
    stamps: int
    decoder: str | None

    samplings = ("fixed",)
    decoders: ClassVar[tuple[str | None, ...]] = (None,)

    def __post_init__(self) -> None:
        stamp_size(self.name, self.steps, self.stamps)
        if self.decoder not in self.decoders:
            names = " or ".join(map(str, self.decoders))
            raise InputError(f"The decoder of {self.name} is {names}, not {self.decoder!r}.")

    @property
    def size(self) -> int:
        return self.steps // self.stamps

    @property
    def title(self) -> str:
        details = [f"{self.stamps} stamps"] if self.stamps > 1 else []
        details += [f"the {self.decoder} decoder"] if self.decoder else []
        return f"{self.name} with {' and '.join(details)}" if details else self.name

    def settings(self) -> Settings:
        return Settings(self.stamps, self.decoder)

    @abstractmethod
    def stamp(self) -> Array:
        """One stamp's C, which may be tall."""

    def gram(self) -> Array:
        stamp = self.stamp()
        return stamp.T @ stamp

    def stamp_inverse(self) -> Array:
        """One stamp's left inverse D, which gives the decoder A·D."""
        return cho_solve(cho_factor(self.gram()), self.stamp().T)

    def covariance_factor(self) -> Array:
        """The lower-triangular L with LLᵀ = DDᵀ, so that LZ is distributed as DZ."""
        return solve_triangular(lower_encoder(self.gram()), np.eye(self.size), lower=True)

    @cached_property
    def _mixing(self) -> Array:
        return self.covariance_factor()

    def encoder(self, steps: int) -> Array:
        return block_diag(*[self.stamp()] * -(-steps // self.size))[:, :steps]

    def left_inverse(self, steps: int) -> Array:
        return block_diag(*[self.stamp_inverse()] * -(-steps // self.size))[:steps]

    def sensitivity(self, participation: Participation) -> float:
        if not isinstance(participation, FixedOrder):
            raise InputError(f"The {self.name} mechanism is private for a fixed order only.")
        return general_sensitivity(self.gram(), participation)

    def step_errors(self, workload: Workload) -> Array:
        """Earlier stamps reach a stamp only through the model's position and velocity."""
        velocities = workload.velocities(self._mixing)
        decay = workload.momentum ** np.arange(1, self.size + 1)
        carried = np.zeros((2, 2))
        errors = []
        for rates in workload.rates().reshape(self.stamps, -1):
            positions = np.cumsum(rates[:, None] * velocities, axis=0)
            drift = np.column_stack([np.ones(self.size), np.cumsum(rates * decay)])
            own = np.einsum("ij,ij->i", positions, positions)
            errors.append(own + (drift @ carried * drift).sum(axis=1))
            kept = np.array([drift[-1], [0, decay[-1]]])
            added = np.array([positions[-1], velocities[-1]])
            carried = kept @ carried @ kept.T + added @ added.T
        return np.concatenate(errors)

    def noise(self, white: WhiteNoise, start: int, buffers: int) -> Iterator[Floats]:
        for first in range(start - start % self.size, self.steps, self.size):
            rows = range(first, first + self.size)
            yield from regenerated(white, self._mixing, rows, start, buffers)


class ClosedForm(Stamped):
    """A stamp that follows from its size alone, with a choice of decoders, the best first."""

    options = ("stamps", "decoder")

    @classmethod
    def design(cls, brief: Brief) -> Self:
        options = brief.options
        return cls(brief.workload.steps, options.stamps or 1, options.decoder or cls.decoders[0])

    @classmethod
    def from_arrays(cls, steps: int, arrays: Mapping[str, Array], settings: Settings) -> Self:
        return cls(steps, settings.stamps, settings.decoder)
