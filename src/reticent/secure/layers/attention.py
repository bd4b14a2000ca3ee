"""Multi-head attention on shared queries, keys and values. Reveals the shapes only."""

from reticent.secure.layers.dense import SCALE, fraction_bits
from reticent.secure.layers.softmax import SCORE_SPARE_BITS, WEIGHT_SCALE, softmax
from reticent.secure.shares.party import PRODUCT_BITS, Party
from reticent.secure.shares.tensor import Shared


def score_input_scale(limit: int) -> int:
    """Fraction bits of queries and keys, when scores stay under 2^limit."""
    return min(SCALE, (PRODUCT_BITS - SCORE_SPARE_BITS - limit) // 2)


def split_heads(x: Shared, heads: int) -> Shared:
    """(inputs, tokens, width) to (inputs, heads, tokens, width / heads)."""
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attention_weights(
    party: Party, queries: Shared, keys: Shared, padding: Shared, limit: int
) -> Shared:
    """The queries and keys already carry the factor log₂e / √(head width) between them."""
    scale = score_input_scale(limit)
    with party.measure("attention products"):
        scores = party.matmul(queries.rescale(scale), keys.rescale(scale).swapaxes(-1, -2))
    with party.measure("softmax"):
        scores = scores.narrow(scores.scale + limit + SCORE_SPARE_BITS)
        return party.extend(softmax(party, scores, padding[:, None, None, :]), PRODUCT_BITS)


def attend(party: Party, weights: Shared, values: Shared) -> Shared:
    """The weighted values, with the heads side by side again."""
    scale = min(WEIGHT_SCALE, fraction_bits(values.limit) - values.scale)
    with party.measure("attention products"):
        mixed = party.matmul(weights.rescale(scale), values).rescale(SCALE).within(values.limit)
    return mixed.swapaxes(1, 2).reshape(weights.shape[0], weights.shape[2], -1)
