"""The largest entry of each row, by a tournament. Reveals nothing."""

import numpy as np

from reticent.secure.shares.party import Party
from reticent.secure.shares.tensor import Shared, concatenate


def row_max(party: Party, x: Shared) -> Shared:
    """Keeps the last axis, with length one. Differences of entries must fit the ring."""
    while (count := x.shape[-1]) > 1:
        half = count // 2
        first, second = x[..., :half], x[..., half : 2 * half]
        lead = first - second
        larger = first - party.select(party.is_negative(lead), lead)
        x = concatenate([larger, x[..., 2 * half :]], axis=-1)
    return x


def row_argmax(party: Party, x: Shared) -> Shared:
    """The place of the first largest entry, in a ring that holds nothing else."""
    best = row_max(party, tag_with_places(party.extend(x, x.bits + 1)))
    return tagged_places(best, x.shape[-1])


def tag_with_places(x: Shared) -> Shared:
    """Integers in the same order, with each one's place in new low bits. Earlier ones win ties."""
    bits = _tag_bits(x.shape[-1])
    return x.shifted(x.scale).rescale(bits).shifted(bits) - np.arange(x.shape[-1])


def tagged_places(tagged: Shared, count: int) -> Shared:
    return (-tagged).modulo(_tag_bits(count))


def _tag_bits(count: int) -> int:
    return count.bit_length() + 1
