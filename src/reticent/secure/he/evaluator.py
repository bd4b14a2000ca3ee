"""Work on the other party's ciphertexts, and the only way to give one back."""

from collections.abc import Sequence

import numpy as np

from reticent.secure.he import polynomials as poly
from reticent.secure.he.keys import read_seeded
from reticent.secure.he.parameters import BFV, COARSE, FINE
from reticent.secure.he.polynomials import LANES, PRIMES, RING, N
from reticent.secure.words import Array, aligned, pack, random_below, random_words

_LIMB_BITS = 63


class Evaluator:
    """Holds the other party's public keys. Ciphertexts have the shape (…, 2, primes, N)."""

    def __init__(self, public_key: Array) -> None:
        self._public_key = read_seeded(public_key, 1)
        self.rotation_keys: dict[tuple[int, int], Array] = {}

    def add_rotation_key(self, automorphism: int, digits: int, message: Array) -> None:
        """Kept in the order in which the kernel reads it."""
        key = aligned((PRIMES + 1, N // LANES, digits, 2, LANES), np.uint32)
        for part, polys in enumerate(read_seeded(message, digits, PRIMES + 1)):
            key[..., part, :] = polys.reshape(digits, PRIMES + 1, -1, LANES).transpose(1, 2, 0, 3)
        self.rotation_keys[automorphism, digits] = key

    def read(self, message: Array, count: int, own_slots: Array | None) -> Array:
        """Fresh ciphertexts, plus this party's share of what they hold."""
        bodies, masks = read_seeded(message, count)
        if own_slots is not None:
            own = poly.zeros(count, PRIMES)
            poly.add_message(own, own_slots)
            bodies = poly.add(bodies, poly.transformed(own))
        return np.stack([bodies, masks], axis=1, out=poly.empty(count, 2, PRIMES))

    def rotations(self, ciphertext: Array, automorphisms: Sequence[int]) -> list[Array]:
        """Hoisted: the ciphertext is split into digits once (Halevi and Shoup, CRYPTO 2018)."""
        rotated = [poly.zeros(2, PRIMES) for _ in automorphisms]
        self._add_rotations(ciphertext, automorphisms, FINE, rotated)
        return rotated

    def add_rotated(self, total: Array, ciphertext: Array, automorphism: int) -> None:
        """Cheaper, and too noisy for a ciphertext that is yet to be multiplied."""
        self._add_rotations(ciphertext, [automorphism], COARSE, [total])

    def _add_rotations(
        self, ciphertext: Array, automorphisms: Sequence[int], digits: int, totals: Sequence[Array]
    ) -> None:
        split = poly.empty(PRIMES + 1, digits)
        RING.decompose(ciphertext[1], split)
        for automorphism, total in zip(automorphisms, totals, strict=True):
            key = self.rotation_keys[automorphism, digits]
            RING.add_rotated(ciphertext[0], split, key, poly.sources(automorphism), total)

    def give_back(self, ciphertexts: Sequence[Array]) -> tuple[Array, Array]:
        """The message for the key's owner, and this party's share of the slots.

        The owner learns its own uniform share and nothing else: the slots are masked, a fresh
        encryption of zero hides the mask polynomial, and a flood hides the noise. Only then is the
        modulus switched down. The caller has checked `BFV.can_flood`.
        """
        count = len(ciphertexts)
        share = random_below(BFV.plain, (count, N))
        bodies, masks = np.stack(ciphertexts, axis=1, out=poly.empty(2, count, PRIMES))
        blinding = poly.transformed(poly.residues(poly.ternary(count)))
        for part, key in zip((bodies, masks), self._public_key, strict=True):
            RING.multiply_add(part, blinding, key)
            RING.inverse(part)
        poly.add_integers(masks, poly.errors(count))
        poly.add_message(bodies, -share)
        _flood(bodies)
        parts = _switch_down(bodies, BFV.body_bits), _switch_down(masks, BFV.mask_bits)
        return np.concatenate(parts), share


def _flood(bodies: Array) -> None:
    """Adds noise that is uniform in [−2^flood_bits, 2^flood_bits); the top limb has the sign."""
    shape = (len(bodies), N)
    *lower, top = range(0, BFV.flood_bits, _LIMB_BITS)
    for shift in lower:
        limb = random_words(shape, np.uint64) >> (64 - _LIMB_BITS)
        poly.add_integers(bodies, limb.view(np.int64), 1 << shift)
    limb = random_words(shape, np.int64) >> (63 - (BFV.flood_bits - top))
    poly.add_integers(bodies, limb, 1 << top)


def _switch_down(coefficients: Array, bits: int) -> Array:
    return pack((poly.fractions(coefficients) + (1 << (63 - bits))) >> (64 - bits), bits)
