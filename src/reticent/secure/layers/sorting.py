"""Batcher's bitonic sorting network (1968). Its comparisons are fixed, so it reveals nothing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reticent.secure.shares.party import Party
from reticent.secure.shares.tensor import Shared
from reticent.secure.words import Array


def sort_descending(party: Party, x: Shared) -> Shared:
    """Along the last axis, of any length. Differences of entries must fit the ring."""
    for first, second in _stages(x.shape[-1]):
        lead = x[..., first] - x[..., second]
        deficit = party.select(party.is_negative(lead), lead).data
        data = x.data.copy()
        data[..., first] -= deficit
        data[..., second] += deficit
        x = replace(x, data=data)
    return x


def _stages(count: int) -> Iterator[tuple[Array, Array]]:
    """Every pair points the same way, so pairs that reach past the end can be left out."""
    places = np.arange(count)
    for level in range((count - 1).bit_length()):
        for mask in (2 << level) - 1, *(1 << bit for bit in reversed(range(level))):
            first = places[(places < places ^ mask) & (places ^ mask < count)]
            yield first, first ^ mask
