"""Shares of one party's bit times the other's word, from one random transfer, in one flight.

With pads p₀ and p₁, the sender sends p₀ − p₁ + v, which shares r·v for the transfer's random
choice r. At the same time the receiver sends d = c ⊕ r, and c·v = d·v + (1 − 2d)·r·v (Beaver,
"Precomputing Oblivious Transfer", CRYPTO 1995). Each message is uniform to the party that gets it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from reticent.secure.ot.ferret import SilentOT
from reticent.secure.words import Array, word_type


class Term(NamedTuple):
    """This party's bits and words for 2^shift · bit · word, once in each direction."""

    choices: Array
    values: Array  # Shaped like the choices, or with one more axis in front.
    shift: int = 0


class Products(NamedTuple):
    """This party's shares of the products of its words, and of the products of its bits."""

    of_values: Array
    of_choices: Array


def bit_products(ot: SilentOT, terms: Iterable[Term], bits: int) -> Products:
    """Shares modulo 2^bits of the sum of the terms."""
    return total(each_product(ot, terms, bits))


def total(products: Iterable[Products]) -> Products:
    first, *others = products
    for other in others:
        np.add(first.of_values, other.of_values, out=first.of_values)
        np.add(first.of_choices, other.of_choices, out=first.of_choices)
    return first


def each_product(ot: SilentOT, terms: Iterable[Term], bits: int) -> list[Products]:
    """Shares modulo 2^bits of every term."""
    pending = []

    def messages() -> Iterator[tuple[Array, int]]:
        for choices, values, shift in terms:
            width = max(bits - shift, 1)
            words = values.astype(word_type(width)).reshape(-1, choices.size)
            transfers = ot.take(choices.size, len(words), words.dtype)
            flips = choices.reshape(-1) ^ transfers.choices
            words += transfers.zero
            yield flips, 1
            yield words - transfers.one, width
            words += transfers.zero
            pending.append((transfers._replace(one=words), flips, values.shape, shift))

    received = ot.link.exchange(messages())
    products = []
    while pending:
        (zero, flipped, choices, chosen), flips, shape, shift = pending.pop()
        correction, their_flips = received.pop(), received.pop()
        flipped *= their_flips
        flipped -= zero
        correction *= choices
        correction += chosen
        correction *= 1 - 2 * flips.astype(correction.dtype)
        shares = (share.astype(word_type(bits), copy=False) for share in (flipped, correction))
        products.append(Products(*(share.reshape(shape) << shift for share in shares)))
    return products[::-1]
