"""How the built-in table models are trained, with defaults that need no tuning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from reticent.dp.accounting import Release
from reticent.dp.trainer import Trainer
from reticent.dp.workloads import Workload
from reticent.errors import InputError

NO_CLASS = -1  # A row with this target counts as zero.

_EPOCHS = 20
_STEPS_AN_EPOCH = 8
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 8, 4096
_MOMENTUM = 0.9
_COOLDOWN = 0.5
_ADAM_RATE = 0.02


@dataclass(frozen=True)
class Recipe:
    """Settings for one run. None stands for the default, which depends on public facts only."""

    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    optimizer: str | None = None
    momentum: float | None = None
    cooldown: float | None = None
    clip: float | None = None
    mechanism: str = "auto"
    sampling: str = "auto"
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.optimizer not in (None, "sgd", "adam"):
            raise InputError(f"There is no optimizer {self.optimizer!r}. Use sgd or adam.")
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"The learning rate must be a positive number, not {self.lr}.")
        Workload(1, self.momentum or 0.0, self.cooldown or 0.0)
        try:
            torch.zeros(1, device=self.device).cpu()
        except (RuntimeError, AssertionError, ImportError):
            raise InputError(f"Torch has no device {self.device!r} here. Use cpu.") from None


def table_trainer(
    model: nn.Module,
    features: NDArray[Any],
    targets: NDArray[Any],
    recipe: Recipe,
    epsilon: float,
    delta: float | None = None,
    spent: Sequence[Release] = (),
) -> Trainer:
    """A trainer that classifies if the targets are integers, and otherwise regresses."""
    rows, classify = len(features), targets.dtype.kind in "iu"
    dataset = TensorDataset(
        torch.tensor(features, dtype=torch.float32),
        torch.tensor(targets, dtype=torch.int64 if classify else torch.float32),
    )
    optimizer = _optimizer(model.to(recipe.device), recipe, _sgd_rate(rows, epsilon, classify))
    batch_size = min(max(math.ceil(rows / _STEPS_AN_EPOCH), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    trainer = Trainer(
        model,
        optimizer,
        dataset,
        _cross_entropy if classify else _squared_error,
        epsilon=epsilon,
        delta=delta,
        epochs=_EPOCHS if recipe.epochs is None else recipe.epochs,
        batch_size=batch_size if recipe.batch_size is None else recipe.batch_size,
        clip=1.0 if recipe.clip is None else recipe.clip,
        mechanism=recipe.mechanism,
        sampling=recipe.sampling,
        spent=spent,
    )
    cooldown = _COOLDOWN if recipe.cooldown is None else recipe.cooldown
    rates = optimizer.defaults["lr"] * Workload(len(trainer), cooldown=cooldown).rates()

    def set_rate(*_: object) -> None:
        optimizer.param_groups[0]["lr"] = float(rates[trainer.completed - 1])

    optimizer.register_step_pre_hook(set_rate)
    return trainer


def _sgd_rate(rows: int, epsilon: float, classify: bool) -> float:
    if epsilon == math.inf:
        return 0.1 if classify else 0.03  # Nothing clips the gradient of a squared error.
    # The noise falls with rows · ε, and the less there is, the farther it pays to go.
    return min(0.003 * math.sqrt(rows * max(0.0, epsilon)), 0.5)


def _optimizer(model: nn.Module, recipe: Recipe, sgd_rate: float) -> torch.optim.Optimizer:
    momentum = _MOMENTUM if recipe.momentum is None else recipe.momentum
    if recipe.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), recipe.lr or _ADAM_RATE, (momentum, 0.999))
    return torch.optim.SGD(model.parameters(), recipe.lr or sgd_rate, momentum)


def _cross_entropy(model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    features, classes = batch
    return functional.cross_entropy(
        model(features), classes, reduction="none", ignore_index=NO_CLASS
    )


def _squared_error(model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    features, values = batch
    return (model(features).reshape(values.shape) - values).square() / 2
