"""The sum of clipped per-example gradients, for any module and any loss.

The model and the loss only ever see a batch of one example, so an example's gradient cannot
depend on another, and each adds a vector of norm at most `clip` to the sum.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from reticent.dp.batches import Loader, Stack
from reticent.dp.clipping.gradients import Explicit, PerExample, add_clipped, widen
from reticent.dp.clipping.guards import forgetful, refuse_batch_statistics, unchanged, unseeded
from reticent.dp.clipping.vectorized import vectorized_gradients
from reticent.dp.sampling import Indices
from reticent.errors import InputError

Loss = Callable[[Any, Any], Tensor]

EXPLICIT_VALUES = 1 << 26  # Per-example gradient values held at once.


def example_losses(loss: Loss, model: nn.Module, batch: Any, size: int) -> Tensor:
    losses = loss(model, batch)
    # A batch of one may come back as a scalar, after a squeeze().
    if not isinstance(losses, Tensor) or losses.numel() != size:
        raise InputError(
            "The loss must give one value per example, not a batch mean or a sum: a tensor of "
            "shape [batch size]. Pass reduction='none', and reduce over any other dimension."
        )
    return losses.reshape(size)


class Clipper:
    def __init__(
        self, model: nn.Module, parameters: Sequence[Tensor], loss: Loss, clip: float
    ) -> None:
        refuse_batch_statistics(model)
        self._model, self._parameters, self._loss, self._clip = model, parameters, loss, clip
        self._explicit_values = sum(parameter.numel() for parameter in parameters)
        self.vectorized = True

    def clipped_sum(self, stacks: Sequence[Stack]) -> list[Tensor]:
        """One tensor a parameter, in single precision or better."""
        totals = [widen(torch.zeros_like(parameter)) for parameter in self._parameters]
        with unchanged(self._model), unseeded(totals[0].device):
            for stack in stacks:
                start = 0
                while start < stack.size:
                    stop = start + max(1, EXPLICIT_VALUES // self._explicit_values)
                    self._add(totals, stack.part(start, stop))
                    start = stop
        return totals

    def refuse_mixing(self, loader: Loader, indices: Indices) -> None:
        """Tells the user of a loss that means something else on batches of one.

        Privacy does not rest on this check, which cannot see through a random loss.
        """
        examples = map(loader.together, indices.reshape(-1, 1))
        with unchanged(self._model), forgetful(self._model):
            self._model.eval()
            first, again = (self._losses(loader.together(indices), len(indices)) for _ in range(2))
            alone = torch.cat([self._losses(example) for example in examples])
        repeatable = torch.allclose(first, again, equal_nan=True)
        tolerance = max(1e-3, 8 * torch.finfo(first.dtype).eps)
        agree = torch.allclose(first, alone, 10 * tolerance, tolerance, equal_nan=True)
        if repeatable and not agree:
            raise InputError(
                "An example's loss depends on the other examples of its batch, so it has no "
                "gradient of its own to clip. Remove what mixes examples from the model, the loss "
                "and collate (batch statistics, in-batch negatives, unmasked padding)."
            )

    def _losses(self, batch: Any, size: int = 1) -> Tensor:
        with forgetful(self._model):
            return example_losses(self._loss, self._model, batch, size)

    def _add(self, totals: list[Tensor], stack: Stack) -> None:
        if self.vectorized:
            try:
                losses, gradients = vectorized_gradients(self._losses, self._parameters, stack)
            except Exception as error:
                # The loop computes the same sum, and raises again if the fault is the model's.
                logging.getLogger(__name__).info("Clipping one example at a time: %s", error)
                self.vectorized = False
            else:
                add_clipped(totals, gradients, losses.reshape(-1), self._clip)
                held = [g.values[0].numel() for g in gradients.values() if isinstance(g, Explicit)]
                self._explicit_values = max(1, sum(held))
                return
        for index in range(stack.size):
            loss = self._losses(stack.example(index))
            add_clipped(totals, self._gradients(loss), loss.detach(), self._clip)

    def _gradients(self, loss: Tensor) -> dict[int, PerExample]:
        if not loss.requires_grad:
            return {}
        found: Sequence[Tensor | None] = torch.autograd.grad(
            loss, self._parameters, allow_unused=True
        )
        return {
            index: Explicit(widen(gradient.to_dense())[None])
            for index, gradient in enumerate(found)
            if gradient is not None
        }
