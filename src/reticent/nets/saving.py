"""Torch models into model folders, and built-in ones back out."""

from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from reticent.data.encoding import Encoding
from reticent.errors import InputError
from reticent.nets.table import TableNet
from reticent.store.atomic import new_folder
from reticent.store.card import PrivacyCard
from reticent.store.documents import write_json
from reticent.store.folder import CONFIG, WEIGHTS, resolve, write_card
from reticent.store.table_model import TableConfig, TableModel, read_table_model, write_table_model


def save_model(
    folder: str | Path,
    model: nn.Module,
    card: PrivacyCard,
    *,
    encoding: Encoding | None = None,
    force: bool = False,
) -> None:
    """Writes a built-in model and its encoding, a `transformers` model, or any weights."""
    with new_folder(folder, force=force) as staging:
        if encoding is not None:
            write_table_model(staging, _table_model(model, encoding))
        elif callable(save_pretrained := getattr(model, "save_pretrained", None)):
            save_pretrained(staging)
        else:
            safetensors.torch.save_model(model, str(staging / WEIGHTS))
            write_json(
                staging / CONFIG, {"model_type": "torch-module", "class": type(model).__name__}
            )
        write_card(staging, card)


def load_net(folder: str | Path) -> tuple[TableNet, Encoding]:
    stored = read_table_model(resolve(folder))
    net = TableNet(stored.config.sizes, stored.config.activation)
    net.load_state_dict({name: torch.tensor(array) for name, array in stored.weights.items()})
    return net.eval(), stored.encoding


def _table_model(net: nn.Module, encoding: Encoding) -> TableModel:
    ends = encoding.width, encoding.outputs
    if not isinstance(net, TableNet) or (net.sizes[0], net.sizes[-1]) != ends:
        raise InputError(
            f"This encoding goes with a built-in model of {ends[0]} inputs and {ends[1]} outputs."
        )
    config = TableConfig(
        model_type="reticent-linear" if len(net.layers) == 1 else "reticent-mlp",
        task="regress" if encoding.classes is None else "classify",
        sizes=net.sizes,
        activation=net.activation,
        classes=encoding.classes,
    )
    weights = {name: tensor.float().cpu().numpy() for name, tensor in net.state_dict().items()}
    return TableModel(config, weights, encoding)
