"""The sign of a shared integer, by the millionaires' protocol of CrypTFlow2 (Rathee and others,
CCS 2020).

The top bit of x is the sum of the shares' top bits and the carry out of their lower bits. Digits of
up to four bits are added by table, to shares of whether each generates and propagates a carry, and
a tree of AND gates joins the digits.
"""

from functools import cache

import numpy as np

from reticent.secure.ot.ferret import SilentOT
from reticent.secure.ot.products import Term, bit_products
from reticent.secure.ot.tables import Tables, pick_pairs
from reticent.secure.shares.halves import join, split
from reticent.secure.shares.tensor import Shared, SharedBits
from reticent.secure.words import Array, ceil_div, random_words, word_type

_DIGIT_BITS = 4


def is_negative(ot: SilentOT, x: Shared) -> SharedBits:
    carry = _carry(ot, x.data.astype(word_type(x.bits)), x.bits - 1)
    return SharedBits(carry ^ ((x.data >> (x.bits - 1)).astype(np.uint8) & 1), x.role)


def _carry(ot: SilentOT, data: Array, bits: int) -> Array:
    # Narrow digits are cheaper, so use as many as the tree's depth allows.
    count = min(1 << (ceil_div(bits, _DIGIT_BITS) - 1).bit_length(), ceil_div(bits, 2))
    edges = [bits * digit // count for digit in range(count + 1)]
    sending, receiving = split(ot.link, data)
    masks = random_words((count, len(sending)), np.uint8) & 3
    picks = []
    for low, high, mask in zip(edges, edges[1:], masks, strict=False):
        own, wanted = ((half >> low).astype(np.uint8) for half in (sending, receiving))
        picks.append((wanted, high - low, _tables(own, high - low, mask)))
    digits = zip(masks, pick_pairs(ot, picks), strict=True)
    both = np.stack([join(ot.link, mask, picked, (data.size,)) for mask, picked in digits])

    state = np.stack([both & 1, both >> 1])  # Generates and propagates, lowest digit first.
    while (count := state.shape[1]) > 1:
        lower, upper = state[:, 0 : count - 1 : 2], state[:, 1::2]
        joined = _and(ot, upper[1], lower if count > 2 else lower[:1])
        joined[0] ^= upper[0]
        state = np.concatenate([joined, state[: len(joined), count - count % 2 :]], axis=1)
    return state[0, 0].reshape(data.shape)


def _and(ot: SilentOT, bit: Array, others: Array) -> Array:
    crossed = bit_products(ot, [Term(bit, others)], 1)
    return ((bit & others) ^ crossed.of_values ^ crossed.of_choices) & 1


def _tables(own: Array, bits: int, mask: Array) -> Tables:
    def tables(turns: Array) -> Array:
        digit = own & ((1 << bits) - 1)
        every = _all_tables(bits)
        return every.take((digit.astype(np.uint16) << (bits + 2)) | (turns << 2) | mask)

    return tables


@cache
def _all_tables(bits: int) -> Array:
    """By the sender's digit, the turn and the mask: two masked bits for each receiver's digit."""
    size = 1 << bits
    own, turn, mask, entry = np.ogrid[:size, :size, :4, :size]
    digit_sum = own + (turn + entry) % size
    pairs = ((digit_sum >= size) + 2 * (digit_sum == size - 1)) ^ mask
    return (pairs << (2 * entry)).sum(axis=-1).astype(word_type(2 * size)).reshape(-1)
