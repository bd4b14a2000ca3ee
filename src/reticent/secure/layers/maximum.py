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
    """The index of the first largest entry, in a ring that holds nothing else."""
    count = x.shape[-1]
    bits = count.bit_length() + 1
    # Each entry carries its index in new low bits, and the winner's value is cut away.
    tagged = party.extend(x, x.bits + 1).shifted(x.scale).rescale(bits).shifted(bits) - np.arange(
        count
    )
    return (-row_max(party, tagged)).modulo(bits)
