"""The two kinds of network: built-in ones on features, and Hugging Face encoders on texts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reticent.cotrain.features import Features, features_of
from reticent.cotrain.labels import Labels
from reticent.cotrain.messages import Terms
from reticent.cotrain.names import NETWORKS
from reticent.cotrain.rows import Rows, is_text
from reticent.cotrain.training import Training
from reticent.cotrain.whitening import WhitenedLinear, can_whiten
from reticent.data.encoding import Encoding
from reticent.dp.recipe import Protection, Recipe, table_trainer
from reticent.dp.trainer import Trainer
from reticent.errors import InputError
from reticent.nets.table import build_net

_MAX_TOKENS = 128
_IMAGE_EPOCHS, _IMAGE_STEPS, _IMAGE_RATE = 50, 3000, 0.05


class Architecture(Protocol):
    """An untrained model, and how rows reach it. `net` is the model's torch module."""

    net: nn.Module
    pool_batch: int
    rows_at_once: int

    @property
    def model(self) -> Any: ...

    def prepare(self, rows: Rows) -> Any:
        """The rows in the form that `forward` picks from."""

    def forward(self, net: nn.Module, prepared: Any, picked: NDArray[np.intp]) -> Tensor: ...

    def trainer(
        self, rows: Rows, labels: Labels, recipe: Recipe, protection: Protection
    ) -> Trainer: ...


class BuiltIn:
    def __init__(self, kind: str, terms: Terms, training: Training) -> None:
        self._encoding = terms.encoding
        width = self.prepare(terms.pool[:1]).shape[1]
        image = terms.encoding.image if terms.encoding else _image_shape(terms.pool.shape[1:])
        self._image, classes = image, len(terms.classes)
        self.net: nn.Module
        if kind == "linear" and training.private_gradients and can_whiten(terms.pool_rows, width):
            self.net = WhitenedLinear(_finite_features(terms.pool, self._encoding), classes)
        else:
            self.net = build_net(kind, width, classes, seed=training.seed, image=image)
        self._dense_on_images = image is not None and kind != "cnn"
        self.pool_batch = 256 if image is None else 128 if self._dense_on_images else 64
        self.rows_at_once = 256 if kind == "cnn" else 1024

    @property
    def model(self) -> nn.Module:
        return self.net.plain(self._image) if isinstance(self.net, WhitenedLinear) else self.net

    def prepare(self, rows: Rows) -> Tensor:
        return torch.from_numpy(features_of(rows, self._encoding))

    def forward(self, net: nn.Module, prepared: Tensor, picked: NDArray[np.intp]) -> Tensor:
        batch = prepared.index_select(0, torch.from_numpy(picked))
        batch = batch.to(next(net.parameters()).device)
        if isinstance(net, WhitenedLinear):  # Mapping the weights is cheaper than mapping rows.
            return nn.functional.linear(batch, *net.folded())
        return net(batch)

    def trainer(
        self, rows: Rows, labels: Labels, recipe: Recipe, protection: Protection
    ) -> Trainer:
        features = _finite_features(rows, self._encoding)
        if self._dense_on_images and protection.epsilon == math.inf:
            recipe = _long_enough_for_a_pool(recipe, len(features))
        return table_trainer(self.net, features, labels.astype(np.int64), recipe, protection)


class Encoder:
    pool_batch = rows_at_once = 32

    def __init__(self, name: str, terms: Terms, training: Training) -> None:
        from reticent.nets.transformer import TextModel  # It loads `transformers`.

        if not is_text(terms.pool):
            raise InputError(f"The learner {name} reads text. Name the text column with --text.")
        classes = [str(label) for label in terms.classes]
        self.model = TextModel.from_encoder(name, classes, seed=training.seed)
        self.net: nn.Module = self.model.net
        self._max_tokens = min(training.max_tokens or _MAX_TOKENS, self.model.max_tokens)

    def prepare(self, rows: Rows) -> Any:
        return self.model.tokenize(rows.tolist(), self._max_tokens)

    def forward(self, net: nn.Module, prepared: Any, picked: NDArray[np.intp]) -> Tensor:
        batch = self.model.pad([prepared[index] for index in picked])
        device = next(net.parameters()).device
        return net(**{key: tensor.to(device) for key, tensor in batch.items()}).logits

    def trainer(
        self, rows: Rows, labels: Labels, recipe: Recipe, protection: Protection
    ) -> Trainer:
        from reticent.dp.texts import text_trainer

        targets = labels.astype(np.int64)
        return text_trainer(self.model, self.prepare(rows), targets, recipe, protection)


def architecture_of(kind: str, terms: Terms, training: Training) -> Architecture:
    return (BuiltIn if kind in NETWORKS else Encoder)(kind, terms, training)


def _finite_features(rows: Rows, encoding: Encoding | None) -> Features:
    features = features_of(rows, encoding)
    if not np.isfinite(features).all():
        raise InputError("A network cannot read missing or infinite values. Fill them in.")
    return features


def _long_enough_for_a_pool(recipe: Recipe, rows: int) -> Recipe:
    """A site learns from the pool only while it steps, so it goes on longer than it would alone."""
    batch_size = recipe.batch_size or min(max(rows // 8, 8), 64)
    epochs = min(_IMAGE_EPOCHS, math.ceil(_IMAGE_STEPS / math.ceil(rows / batch_size)))
    rate = recipe.lr or (None if recipe.optimizer == "adam" else _IMAGE_RATE)
    return replace(recipe, epochs=recipe.epochs or epochs, batch_size=batch_size, lr=rate)


def _image_shape(row_shape: Sequence[int]) -> tuple[int, int, int] | None:
    match row_shape:
        case (height, width):
            return 1, height, width
        case (channels, height, width):
            return channels, height, width
    return None
