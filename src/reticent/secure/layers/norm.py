"""LayerNorm with the server's gain and bias. Reveals the shape only."""

import math
from dataclasses import dataclass

from reticent.secure.layers.dense import SCALE, fraction_bits
from reticent.secure.layers.inverse import inverse_root
from reticent.secure.shares.party import PRODUCT_BITS, Party
from reticent.secure.shares.tensor import MAX_BITS, SPARE_BITS, Secret, Shared

NORMAL_SCALE = 14
LENGTH_BITS = 3  # A centred row's length stays under 2^this times the limit of its entries.
# The least ε, in squared units of the input's last bit. It keeps the rounding of a nearly constant
# row from being scaled up past the length that the range proofs assume.
EPSILON_FLOOR = 64
RADIUS_SLACK = 1.1  # A normalised row is shorter than this times √width.


def inverse_scale(width: int, scale: int) -> int:
    """Fraction bits of 1/σ, for inputs with `scale` of them."""
    return fraction_bits(math.ceil(math.log2(RADIUS_SLACK * math.sqrt(width)))) - scale


@dataclass(frozen=True)
class LayerNorm:
    gain: Secret
    bias: Secret
    epsilon: float

    def __call__(self, party: Party, x: Shared) -> Shared:
        """Comes back in the ring of products, ready for the next one."""
        width = x.shape[-1]
        wide = party.extend(x, MAX_BITS)
        mean = wide.sum(axis=-1).times(1 / width, MAX_BITS - PRODUCT_BITS).rescale(x.scale)
        centred = wide.narrow(PRODUCT_BITS) - mean

        bits = 2 * (x.limit + LENGTH_BITS + x.scale) + SPARE_BITS
        floor = width * max(self.epsilon, EPSILON_FLOOR / 4**x.scale)
        squares = party.square(centred.narrow(x.bits), bits).sum(axis=-1) + floor
        inverse = inverse_root(
            party,
            squares,
            degree=2,
            lowest=math.floor(math.log2(floor)),
            gain=math.sqrt(width),
            scale=inverse_scale(width, x.scale),
        )
        normal = party.scale_rows(centred, inverse).rescale(NORMAL_SCALE)

        columns = normal.reshape(-1, width).swapaxes(0, 1)
        gained = party.scale_rows(columns, party.share(self.gain, PRODUCT_BITS)[:, None])
        result = gained.swapaxes(0, 1).reshape(*x.shape) + party.share(self.bias, PRODUCT_BITS)
        return party.extend(result.rescale(SCALE), PRODUCT_BITS)
