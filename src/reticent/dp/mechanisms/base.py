"""What planning and training need from a mechanism."""

from collections.abc import Iterator
from typing import Protocol

from reticent.dp.participation import Participation
from reticent.dp.randomness import Floats, WhiteNoise
from reticent.dp.workloads import Array, Workload


class Mechanism(Protocol):
    """A factorization A = BC. It stands for C alone: sensitivity and error are derived from it."""

    @property
    def name(self) -> str: ...

    @property
    def rmse_lower_bound(self) -> float | None:
        """A certificate from the optimizer, for the run that it was made for."""

    def encoder(self) -> Array:
        """C, one column a step."""

    def sensitivity(self, participation: Participation) -> float:
        """The sensitivity of each release in `participation.release`, for a clip norm of 1.

        Raises InputError for a kind of participation under which the mechanism is not private.
        """

    def step_errors(self, workload: Workload) -> Array:
        """The squared norms of the rows of B."""

    def noise(self, white: WhiteNoise) -> Iterator[Floats]:
        """The rows of C⁻¹Z in order, each free for the caller to overwrite."""
