"""Softmax with a secret padding mask. Reveals the shape only."""

from reticent.secure.layers.inverse import inverse_root
from reticent.secure.layers.maximum import row_max
from reticent.secure.shares.party import EXP_ENTRY_SCALE, EXP_FLOOR, PRODUCT_BITS, Party
from reticent.secure.shares.tensor import Shared

SCORE_MARGIN = 32  # Scores stay this far inside their limit, so that padding can fall below all.
SCORE_SPARE_BITS = 3  # The sign, the padding's offset, and differences.
WEIGHT_SCALE = 16
_RECIPROCAL_SCALE = PRODUCT_BITS - EXP_ENTRY_SCALE - 3


def softmax(party: Party, scores: Shared, padding: Shared) -> Shared:
    """2^score over its sum along the last axis, leaving out where the integer `padding` is 1.

    Scores are in bits, so the caller folds log₂e into them. Weights under about 2⁻¹⁵ of a row's
    largest become zero, and padding's are exactly zero.
    """
    whole = scores.whole_parts()
    offset = 2 ** (whole.bits - SCORE_SPARE_BITS + 1) - SCORE_MARGIN
    whole = whole - padding.narrow(whole.bits).times(offset)
    top = row_max(party, whole)
    vanishing = party.is_negative(whole - top - EXP_FLOOR)
    powers = party.exp2(scores - top.rescale(scores.scale)).rescale(EXP_ENTRY_SCALE)
    powers = party.extend(party.select(~vanishing, powers), PRODUCT_BITS)

    total = powers.sum(axis=-1).within(scores.shape[-1].bit_length() + 2)
    reciprocal = inverse_root(party, total, degree=1, lowest=-1, gain=1, scale=_RECIPROCAL_SCALE)
    return party.scale_rows(powers, reciprocal).rescale(WEIGHT_SCALE)
