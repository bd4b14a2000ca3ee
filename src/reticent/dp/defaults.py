"""Settings that need no tuning, for each kind of model.

They depend on ε and on the number of units (rows or users), which are public, and on nothing else.
The noise falls with units · ε, and the less there is, the farther it pays to go.
"""

import math
from dataclasses import dataclass, field

from torch import nn

from reticent.dp.users import LocalTraining
from reticent.nets.cnn import ConvNet
from reticent.nets.rows import RowNet

_LOCAL_WORDS = LocalTraining(lr=1.0, batch_size=16, max_rows=256)


@dataclass(frozen=True)
class Defaults:
    epochs: int
    batch_size: int
    sgd_rate: float
    adam_rate: float
    optimizer: str = "sgd"
    momentum: float = 0.9
    cooldown: float = 0.5
    clip: float = 1.0
    # A user's mean gradient, on as many of their rows as surely fit in memory.
    local: LocalTraining = field(default=LocalTraining(max_rows=128))


def row_defaults(net: nn.Module, units: int, epsilon: float, classify: bool) -> Defaults:
    if isinstance(net, RowNet) and net.image:
        return _image_defaults(isinstance(net, ConvNet), units, epsilon)
    # Without privacy nothing clips the gradient of a squared error.
    plain = 0.1 if classify else 0.03
    rate = plain if epsilon == math.inf else _rate(0.003, units, epsilon, 0.5)
    return Defaults(20, _batch_size(units, 8, 4096), rate, 0.02)


def text_defaults(units: int, epsilon: float) -> Defaults:
    if epsilon == math.inf:
        return Defaults(3, 32, 0.003, 5e-5, "adam")
    return Defaults(3, _batch_size(units, 64, 1024), 0.05, 1e-3, "adam")


def word_defaults(units: int, epsilon: float, by_user: bool) -> Defaults:
    if by_user:
        return Defaults(6, _batch_size(units, 16, 1000), 0.3, 0.01, local=_LOCAL_WORDS)
    return Defaults(6, _batch_size(units, 64, 1024), 0.3, 0.01, "adam")


def _image_defaults(convolutional: bool, units: int, epsilon: float) -> Defaults:
    if epsilon == math.inf:
        return Defaults(10, _batch_size(units, 32, 128), 0.01, 1e-3)
    return Defaults(10 if convolutional else 20, _batch_size(units, 32, 2048), 0.1, 1e-3)


def _batch_size(units: int, steps_an_epoch: int, most: int) -> int:
    return min(max(math.ceil(units / steps_an_epoch), 8), most)


def _rate(factor: float, units: int, epsilon: float, most: float) -> float:
    return min(factor * math.sqrt(units * max(0.0, epsilon)), most)
