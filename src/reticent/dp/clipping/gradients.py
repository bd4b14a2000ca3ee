"""One parameter's gradient for each example of a stack, and the clipped sum of them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class PerExample(Protocol):
    def squared_norms(self) -> Tensor:
        """Never less than the truth, and not finite where the gradient is not."""

    def weighted_sum(self, weights: Tensor) -> Tensor: ...

    def select(self, kept: Tensor) -> "PerExample": ...

    def materialize(self) -> Tensor: ...


@dataclass(frozen=True)
class Explicit:
    values: Tensor  # [examples, *parameter shape]

    def squared_norms(self) -> Tensor:
        return self.values.reshape(len(self.values), -1).square().sum(dim=1)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return torch.tensordot(weights.to(self.values.dtype), self.values, dims=1)

    def select(self, kept: Tensor) -> "Explicit":
        return Explicit(self.values[kept])

    def materialize(self) -> Tensor:
        return self.values


@dataclass(frozen=True)
class OuterProducts:
    """Σ over positions of output_gradient ⊗ input, never formed (arXiv 2210.00038)."""

    inputs: Tensor  # [examples, positions, in]
    output_gradients: Tensor  # [examples, positions, out]

    def squared_norms(self) -> Tensor:
        x, g = self.inputs, self.output_gradients
        if x.shape[1] == 1:
            return x.square().sum(dim=(1, 2)) * g.square().sum(dim=(1, 2))
        products = (x @ x.mT) * (g @ g.mT)
        # Large terms that cancel leave a rounding error, which must not pass for a small norm.
        uncancelled = products.diagonal(dim1=1, dim2=2).sqrt().sum(dim=1).square()
        return products.sum(dim=(1, 2)).clamp(min=0) + 16 * torch.finfo(x.dtype).eps * uncancelled

    def weighted_sum(self, weights: Tensor) -> Tensor:
        scaled = self.output_gradients * weights.to(self.inputs.dtype)[:, None, None]
        return scaled.flatten(0, 1).T @ self.inputs.flatten(0, 1)

    def select(self, kept: Tensor) -> "OuterProducts":
        return OuterProducts(self.inputs[kept], self.output_gradients[kept])

    def materialize(self) -> Tensor:
        return self.output_gradients.mT @ self.inputs


def widen(values: Tensor) -> Tensor:
    """Norms and sums in half precision would round by a large part of the clip norm."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def merge(uses: Sequence[PerExample]) -> PerExample:
    """A parameter used several times is clipped by the norm of the sum over its uses."""
    products = [use for use in uses if isinstance(use, OuterProducts)]
    if len(products) < len(uses):
        first, *rest = (use.materialize() for use in uses)
        return Explicit(sum(rest, first))
    joined = products[0]
    if len(products) > 1:
        joined = OuterProducts(
            torch.cat([use.inputs for use in products], dim=1),
            torch.cat([use.output_gradients for use in products], dim=1),
        )
    size = joined.inputs.shape[2] * joined.output_gradients.shape[2]
    return joined if joined.inputs.shape[1] <= math.sqrt(size) else Explicit(joined.materialize())


def add_clipped(
    totals: Sequence[Tensor], gradients: dict[int, PerExample], losses: Tensor, clip: float
) -> None:
    """Adds each example's gradient, scaled to a norm of at most `clip` over all parameters."""
    start = torch.zeros_like(widen(losses))
    norms = sum((gradient.squared_norms() for gradient in gradients.values()), start).sqrt()
    # An example that is not finite counts as zero. A weight of zero would not do: 0 · NaN is NaN.
    kept = norms.isfinite() & losses.isfinite()
    if not kept.all():
        gradients = {index: gradient.select(kept) for index, gradient in gradients.items()}
    weights = (clip / norms[kept]).clamp(max=1)
    for index, gradient in gradients.items():
        totals[index].add_(gradient.weighted_sum(weights))
