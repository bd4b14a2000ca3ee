"""Differentially private training of any torch module."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from reticent.dp.accounting import Release, default_delta
from reticent.dp.batches import Collate, Loader
from reticent.dp.clipping.clipper import Clipper, Loss, example_losses
from reticent.dp.guarantee import Guarantee
from reticent.dp.planning import Budget, Plan, adopt, choose, participations
from reticent.dp.randomness import WhiteNoise, fresh_key
from reticent.dp.sampling import Indices, sampler
from reticent.dp.workloads import Workload
from reticent.errors import InputError
from reticent.nets.saving import save_model

_EXAMPLES_CHECKED_FOR_MIXING = 4


class Trainer:
    """Draws batches, clips each example's gradient, adds the plan's noise and steps the optimizer.

    `loss(model, batch)` gives one loss per example. The guarantee covers the model and the
    optimizer after every step; it does not cover what the loss itself prints or keeps. `spent`
    lists earlier releases from the same rows, which then count towards `epsilon`.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        dataset: Any,
        loss: Loss,
        *,
        epsilon: float,
        delta: float | None = None,
        epochs: int,
        batch_size: int,
        clip: float = 1.0,
        mechanism: str = "auto",
        sampling: str = "auto",
        collate: Collate | None = None,
        plan: Plan | None = None,
        spent: Sequence[Release] = (),
    ) -> None:
        rows = _count_rows(dataset)
        if epochs < 1 or batch_size < 1:
            raise InputError("Epochs and the batch size must both be at least 1.")
        if not 0 < clip < math.inf:
            raise InputError(f"The clip norm must be a positive number, not {clip}.")
        self._model, self._optimizer, self._loss = model, optimizer, loss
        self._parameters = _trained_parameters(model, optimizer)
        self._loader = Loader(dataset, collate, self._parameters[0].device)
        self._clipper = Clipper(model, self._parameters, loss, clip) if epsilon < math.inf else None
        self._mixing_checked = False
        self._batch_size = min(batch_size, rows)
        self._completed = 0

        budget = Budget(epsilon, default_delta(rows) if delta is None else delta, tuple(spent))
        stride = math.ceil(rows / self._batch_size)
        offered = participations(epochs * stride, stride, self._batch_size / rows, sampling)
        if plan is None:
            self._plan = choose(Workload(epochs * stride), offered, mechanism, budget)
        else:
            self._plan = adopt(plan, offered, mechanism, budget)
        assert self._plan.noise_multiplier is not None
        self._guarantee = Guarantee(
            delta=budget.delta,
            mechanism=self._plan.mechanism,
            sampling=self._plan.sampling,
            rows=rows,
            clip=float(clip),
            steps=len(self),
            sensitivity=self._plan.sensitivity,
            release=self._plan.participation.release(self._plan.noise_multiplier),
            spent=budget.spent,
        )

        self._rows_of = sampler(self._plan.participation, rows, fresh_key())
        self._sizes = [parameter.numel() for parameter in self._parameters]
        double = any(parameter.dtype == torch.float64 for parameter in self._parameters)
        white = WhiteNoise(fresh_key(), sum(self._sizes), "float64" if double else "float32")
        self._noise = self._plan.factorization.noise(white)

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def guarantee(self) -> Guarantee:
        """Of the whole planned run, however much of it is done."""
        return self._guarantee

    @property
    def completed(self) -> int:
        return self._completed

    def __len__(self) -> int:
        return self._plan.workload.steps

    def __iter__(self) -> Iterator[int]:
        """Runs the steps that remain, and yields the index of each once it is done."""
        while self._completed < len(self):
            self.step()
            yield self._completed - 1

    def step(self, public_loss: Callable[[Any], Tensor] | None = None) -> None:
        """Does one step. `public_loss(model)` is a scalar on public rows, and is not clipped."""
        if self._completed == len(self):
            raise InputError(
                f"All {len(self)} planned steps are done, and another would exceed the guarantee. "
                "Plan more epochs from the start."
            )
        indices = self._rows_of(self._completed)
        self._optimizer.zero_grad()  # It would also apply a stale gradient to a frozen parameter.
        with torch.enable_grad():
            sums = self._clipped(self._clipper, indices) if self._clipper else self._plain(indices)
            # From here on the step counts as released, whatever fails afterwards.
            self._completed += 1
            if self._clipper:
                self._add_noise(sums)
            for parameter, total in zip(self._parameters, sums, strict=True):
                # The planned batch size: that of the sample is a secret.
                parameter.grad = total.div_(self._batch_size).to(parameter.dtype)
            if public_loss is not None:
                public_loss(self._model).backward()
        self._optimizer.step()

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Writes the weights and the privacy card as a model folder, which is safe to publish."""
        save_model(folder, self._model, self._guarantee.card(), force=force)

    def _clipped(self, clipper: Clipper, indices: Indices) -> list[Tensor]:
        if not self._mixing_checked and len(indices) > 1:
            clipper.refuse_mixing(self._loader, indices[:_EXAMPLES_CHECKED_FOR_MIXING])
            self._mixing_checked = True
        self._model.train()
        return clipper.clipped_sum(self._loader.apart(indices))

    def _plain(self, indices: Indices) -> list[Tensor]:
        self._model.train()
        if len(indices):
            batch = self._loader.together(indices)
            example_losses(self._loss, self._model, batch, len(indices)).sum().backward()
        return [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]

    def _add_noise(self, sums: list[Tensor]) -> None:
        guarantee = self._guarantee
        deviation = guarantee.release.noise_multiplier * guarantee.sensitivity * guarantee.clip
        pieces = torch.from_numpy(next(self._noise)).split(self._sizes)
        for total, piece in zip(sums, pieces, strict=True):
            total.add_(piece.view(total.shape).to(total.device), alpha=deviation)


def _count_rows(dataset: Any) -> int:
    if isinstance(dataset, torch.utils.data.IterableDataset) or not (
        hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    ):
        raise InputError(
            f"The trainer draws the batches itself, which it cannot do from a "
            f"{type(dataset).__name__}. Pass a map-style Dataset."
        )
    if not len(dataset):
        raise InputError("The dataset is empty. Give at least one row.")
    return len(dataset)


def _trained_parameters(model: nn.Module, optimizer: Optimizer) -> list[Tensor]:
    stepped = {id(p) for group in optimizer.param_groups for p in group["params"]}
    if stepped - set(map(id, model.parameters())):
        raise InputError(
            "The optimizer has parameters that are not the model's, whose gradients would escape "
            "clipping. Make them part of the model."
        )
    trained: list[Tensor] = [p for p in model.parameters() if p.requires_grad and id(p) in stepped]
    if not trained:
        raise InputError("The optimizer has no parameter that requires a gradient. Unfreeze some.")
    if any(parameter.is_complex() for parameter in trained):
        raise InputError(
            "Complex parameters cannot be trained privately. Store them as real pairs."
        )
    return trained
