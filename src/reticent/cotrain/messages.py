"""Everything that passes between a site and the coordinator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reticent.cotrain.rows import Rows, count_rows
from reticent.dp.accounting import Release
from reticent.store.card import PrivacyCard

# One class index a row.
Labels = NDArray[np.signedinteger[Any]]
UNLABELLED = -1


def compact(labels: ArrayLike, classes: int) -> Labels:
    """Class indices as they travel: in the narrowest signed type that holds them."""
    return np.asarray(labels).astype(np.min_scalar_type(-classes))


@dataclass(frozen=True, eq=False)
class Terms:
    """What all parties agree on, all of it public. With no rounds, a learner trains alone."""

    pool: Rows
    classes: NDArray[Any]
    rounds: int

    @property
    def pool_rows(self) -> int:
        return count_rows(self.pool)


@dataclass(frozen=True, eq=False)
class Vote:
    """A site's label for each pool row. Nothing else that depends on its records leaves it."""

    round: int
    labels: Labels


@dataclass(frozen=True, eq=False)
class Consensus:
    """The coordinator's answer: a label a pool row, or `UNLABELLED`. No vote follows the final."""

    round: int
    labels: Labels
    final: bool


@dataclass(frozen=True)
class Claim:
    """A site's own word on its guarantee, with the noise behind it. It depends on no record."""

    card: PrivacyCard
    releases: tuple[Release, ...] = ()
