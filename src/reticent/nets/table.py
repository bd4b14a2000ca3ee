"""The `linear` and `mlp` models for encoded table rows."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reticent.errors import InputError
from reticent.store.table_model import Activation

_HIDDEN_SIZES = {"linear": (), "mlp": (64,)}
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}


class TableNet(nn.Module):
    """Dense layers of the given sizes, inputs first, with an activation between layers."""

    def __init__(self, sizes: Sequence[int], activation: Activation = "relu") -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        self.activation = activation
        self.layers = nn.ModuleList(nn.Linear(*ends) for ends in pairwise(sizes))
        self.between = _ACTIVATIONS[activation]()

    def forward(self, features: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            features = self.between(layer(features))
        return last(features)

    @torch.no_grad()
    def logits(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """`forward` on arrays, on whichever device holds the model."""
        return self(torch.tensor(features, device=next(self.parameters()).device)).cpu().numpy()


def build_net(kind: str, inputs: int, outputs: int, *, seed: int | None = None) -> TableNet:
    """An untrained model. The seed fixes its weights and leaves torch's own generator alone."""
    if kind not in _HIDDEN_SIZES:
        raise InputError(f"There is no built-in model {kind!r}. Choose linear or mlp.")
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        return TableNet((inputs, *_HIDDEN_SIZES[kind], outputs))
