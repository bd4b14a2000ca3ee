"""The folder of a built-in `linear` or `mlp` model, read and written without torch."""

import hashlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from safetensors import SafetensorError

from reticent.data.encoding import Encoding
from reticent.store.atomic import write_file
from reticent.store.documents import Document, damaged, read_json, write_json
from reticent.store.folder import CONFIG, ENCODING, WEIGHTS, read_config

Activation = Literal["relu", "tanh", "gelu"]
Weights = dict[str, NDArray[np.float32]]


class TableConfig(Document):
    model_type: Literal["reticent-linear", "reticent-mlp"]
    task: Literal["classify", "regress"]
    sizes: tuple[PositiveInt, ...] = Field(min_length=2)
    activation: Activation
    classes: tuple[str, ...] | None
    weights_sha256: str | None = None


@dataclass(frozen=True)
class TableModel:
    config: TableConfig
    weights: Weights
    encoding: Encoding

    @property
    def layers(self) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """Each layer's weight (outputs × inputs) and bias."""
        return [
            (self.weights[f"layers.{i}.weight"], self.weights[f"layers.{i}.bias"])
            for i in range(len(self.config.sizes) - 1)
        ]


def write_table_model(folder: Path, model: TableModel) -> None:
    content = safetensors.numpy.save(model.weights)
    config = model.config.replace(weights_sha256=hashlib.sha256(content).hexdigest())
    write_file(folder / WEIGHTS, content)
    write_json(folder / CONFIG, config.to_json())
    write_json(folder / ENCODING, model.encoding.to_json())


def read_table_model(folder: Path) -> TableModel:
    """Reads a folder and checks that its three files are whole and belong together."""
    config = TableConfig.parse(read_config(folder), str(folder / CONFIG))
    encoding = Encoding.from_json(read_json(folder / ENCODING), str(folder / ENCODING))
    ends = config.sizes[0], config.sizes[-1], config.classes
    if ends != (encoding.width, encoding.outputs, encoding.classes):
        raise damaged(folder / ENCODING, f"its columns or classes do not fit {CONFIG}")
    return TableModel(config, _read_weights(folder / WEIGHTS, config), encoding)


def _read_weights(path: Path, config: TableConfig) -> Weights:
    content = path.read_bytes()
    if config.weights_sha256 not in (None, hashlib.sha256(content).hexdigest()):
        raise damaged(path, f"its checksum is not the one in {CONFIG}")
    try:
        weights = safetensors.numpy.load(content)
    except SafetensorError as error:
        raise damaged(path, error) from None
    shapes: dict[str, tuple[int, ...]] = {}
    for i, (inputs, outputs) in enumerate(pairwise(config.sizes)):
        shapes |= {f"layers.{i}.weight": (outputs, inputs), f"layers.{i}.bias": (outputs,)}
    if {name: array.shape for name, array in weights.items()} != shapes:
        raise damaged(path, f"its layers do not have the sizes in {CONFIG}")
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise damaged(path, "some weights are not finite")
    return weights
