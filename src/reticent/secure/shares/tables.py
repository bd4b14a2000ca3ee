"""Functions of shared values by table: the sender tabulates, and the receiver picks an entry."""

from collections.abc import Callable

import numpy as np

from reticent.secure.ot.ferret import SilentOT
from reticent.secure.ot.products import bit_products
from reticent.secure.ot.tables import pick_word
from reticent.secure.shares.arithmetic import Signed, gilboa_terms
from reticent.secure.shares.halves import join, split
from reticent.secure.shares.party import (
    EXP_BITS,
    EXP_ENTRY_SCALE,
    EXP_FACTOR_SCALE,
    EXP_INDEX_BITS,
    EXP_SCALE,
)
from reticent.secure.shares.tensor import Shared, quantise
from reticent.secure.words import Array, random_words, word_type


def _share_entries(
    ot: SilentOT, index: Array, index_bits: int, entry: Callable[[Array], Array], bits: int
) -> tuple[Array, Array]:
    """Shares of the sender's `entry` at the sum of both indices: as the sender, as the receiver."""
    own, wanted = split(ot.link, index.astype(np.uint32))
    mask = random_words(own.shape, word_type(bits))
    entries = np.arange(1 << index_bits, dtype=np.uint32)[:, None]

    def tables(turns: Array) -> Array:
        return entry((own + turns + entries) & ((1 << index_bits) - 1)) - mask

    return mask.astype(np.uint64), pick_word(ot, wanted, index_bits, tables, bits).astype(np.uint64)


def look_up(ot: SilentOT, index: Shared, tables: Array, bits: int, scale: int) -> Shared:
    count, length = tables.shape
    index_bits, shape = length.bit_length() - 1, (count, *index.shape)
    words = quantise(tables, scale).astype(word_type(bits))
    which, _ = split(ot.link, np.arange(count).repeat(index.data.size))
    indices = np.broadcast_to(index.narrow(index_bits).data, shape)
    shares = _share_entries(ot, indices, index_bits, lambda at: words[which, at], bits)
    return Shared(join(ot.link, *shares, shape), bits, scale, index.role)


def exp2(ot: SilentOT, x: Shared) -> Shared:
    """With each share cut into an integer z and a fraction f, 2^x = 2^(z₀ + z₁ + f₀) · 2^f₁.

    The sender tabulates the first factor by the sum of the integers, which lies in (−16, 0]; the
    receiver knows the second. So no polynomial is needed.
    """
    whole = x.whole_parts().narrow(EXP_INDEX_BITS).data
    fraction = np.ldexp((x.data & ((1 << x.scale) - 1)).astype(np.float64), -x.scale)
    sending, receiving = split(ot.link, np.exp2(fraction))
    entry_bits = EXP_ENTRY_SCALE + 2
    # One bit more, for rounding after the shift; but never up to 2, which has the spare bit.
    doubled = np.minimum(np.ldexp(sending, EXP_ENTRY_SCALE + 1), (4 << EXP_ENTRY_SCALE) - 2)
    doubled = doubled.astype(np.uint32)
    shares = _share_entries(
        ot, -whole, EXP_INDEX_BITS, lambda shift: ((doubled >> shift) + 1) >> 1, entry_bits
    )
    sender, receiver = (Signed.of(share, entry_bits, 0) for share in shares)
    factor = quantise(receiving, EXP_FACTOR_SCALE).view(np.uint64)
    crossed = bit_products(
        ot, gilboa_terms(sender.word, entry_bits, factor, receiver.top), EXP_BITS
    )
    shares = crossed.of_choices.astype(np.uint64), receiver.value * factor + crossed.of_values
    return Shared(join(ot.link, *shares, x.shape), EXP_BITS, EXP_SCALE, x.role)
