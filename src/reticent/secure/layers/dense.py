"""A dense layer with the server's weights, and the rule that gives each product its scales."""

from dataclasses import dataclass

from reticent.secure.shares.party import PRODUCT_BITS, Party
from reticent.secure.shares.tensor import SPARE_BITS, Secret, Shared

SCALE = 12  # Fraction bits of the values between layers.


def fraction_bits(limit: int) -> int:
    """What two factors have between them when their product stays under 2^limit."""
    return PRODUCT_BITS - SPARE_BITS - limit


def input_scale(limit: int) -> int:
    return min(SCALE, fraction_bits(limit) // 2)


@dataclass(frozen=True)
class Dense:
    weight: Secret  # Shaped (inputs, outputs).
    bias: Secret
    limit: int  # Outputs are proved to stay under 2^limit.

    def __call__(self, party: Party, x: Shared) -> Shared:
        return self.unrounded(party, x).rescale(SCALE)

    def unrounded(self, party: Party, x: Shared) -> Shared:
        product = party.linear(x.rescale(input_scale(self.limit)), self.weight)
        return product + party.share(self.bias, PRODUCT_BITS)


def round_exactly(party: Party, x: Shared) -> Shared:
    """To the nearest value with SCALE fraction bits, for what is about to be opened.

    `rescale` rounds by a threshold that each party can read off its share, so an opened result
    would tell of the bits that were dropped.
    """
    half_up = x + 2.0 ** -(SCALE + 1)
    near = half_up.rescale(SCALE)
    too_high = party.is_negative((half_up - near.rescale(x.scale)).within(-SCALE))
    return near - party.select(too_high, near.times(0) + 2.0**-SCALE)
