"""A proof, from the weights alone, that no input can overflow any ring of a BERT."""

import numpy as np

from reticent.secure.layers.attention import score_input_scale
from reticent.secure.layers.dense import SCALE
from reticent.secure.layers.softmax import SCORE_MARGIN
from reticent.secure.models.bert import EMBEDDING_SCALE, Bert, Block
from reticent.secure.models.bounds import (
    ROUNDINGS,
    Region,
    activated,
    dense_bound,
    normalised,
    real,
    require,
)
from reticent.secure.words import Array

# Rounded attention weights add up to less than this, over as many tokens as a model may take.
_WEIGHTS_TOTAL = 1.1


def prove_bert(model: Bert) -> None:
    shape, limits = model.shape, model.limits
    table = model.table.known
    parts = (table[: shape.vocabulary], table[shape.vocabulary :], model.positions.known)
    largest = sum(np.abs(part).max(axis=0, initial=0).astype(np.float64) for part in parts)
    embedded = np.ldexp(largest, -model.table.scale)
    rings = limits.embedding, limits.hidden
    hidden = normalised(model.norm, embedded, rings, EMBEDDING_SCALE, "the embedding's LayerNorm")
    for number, block in enumerate(model.blocks, 1):
        name = f"block {number}'s"
        projected = dense_bound(block.project, hidden, f"{name} queries, keys and values")
        scores = _score_bound(model, block, hidden)
        require(scores, 2.0**limits.score - SCORE_MARGIN, f"{name} attention scores")
        mixed = _WEIGHTS_TOTAL * projected[2 * shape.width :]
        require(mixed, 2.0**limits.hidden, f"{name} attention")
        total = hidden.bound + dense_bound(block.merge, Region.within(mixed), f"{name} attention")
        rings = limits.attended, limits.hidden
        hidden = normalised(block.first_norm, total, rings, SCALE, f"{name} first LayerNorm")

        active = activated(shape.activation, dense_bound(block.expand, hidden, f"{name} expansion"))
        total = hidden.bound + dense_bound(block.contract, active, f"{name} feed-forward layers")
        rings = limits.expanded, limits.hidden
        hidden = normalised(block.second_norm, total, rings, SCALE, f"{name} second LayerNorm")
    pooled = activated(shape.pooler, dense_bound(model.pooler, hidden, "the pooler"))
    dense_bound(model.head, pooled, "the head")


def _score_bound(model: Bert, block: Block, hidden: Region) -> Array:
    """By Cauchy and Schwarz, from the longest query and the longest key of each head."""
    width, heads = model.shape.width, model.shape.heads
    weight = real(block.project.weight)[:, : 2 * width]
    centre = hidden.centre @ weight + real(block.project.bias)[: 2 * width]
    box = (hidden.box + ROUNDINGS * 2.0**-SCALE) @ np.abs(weight)
    box += ROUNDINGS * 2.0 ** -score_input_scale(model.limits.score)
    axes = (hidden.axes[:, None] * weight).reshape(width, 2 * heads, -1).swapaxes(0, 1)
    stretch = np.sqrt(np.linalg.eigvalsh(axes.swapaxes(1, 2) @ axes)[:, -1].clip(min=0))
    lengths = stretch + np.linalg.norm((np.abs(centre) + box).reshape(2 * heads, -1), axis=1)
    return lengths[:heads] * lengths[heads:]
