"""Per-example gradients of a whole stack from one forward and one backward pass.

The loss runs under `torch.vmap` on batches of one, so no operation can see two examples. Every
use of a parameter is intercepted, wherever it happens: an operation with a fast rule records its
input and output, and any other gets a view of the parameter that is that example's own.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from reticent.dp.batches import Stack
from reticent.dp.clipping.gradients import Explicit, PerExample, merge, widen
from reticent.dp.clipping.rules import RULES, Kernel


@dataclass(frozen=True)
class _Use:
    parameter: int
    edge: GradientEdge
    gradient: Callable[[Tensor], PerExample]


def vectorized_gradients(
    loss: Callable[[Any], Tensor], parameters: Sequence[Tensor], stack: Stack
) -> tuple[Tensor, dict[int, PerExample]]:
    """The losses, and the gradients by position in `parameters`. Raises where vmap cannot go."""
    views = [p.detach().expand(stack.size, *p.shape).requires_grad_() for p in parameters]
    uses = [
        _Use(index, get_gradient_edge(view), lambda gradient: Explicit(widen(gradient)))
        for index, view in enumerate(views)
    ]

    def one_loss(leaves: list[Any], own_views: list[Tensor]) -> Tensor:
        with _Interceptor(parameters, own_views, uses):
            return loss(stack.batch(leaves))

    axes = [0 if isinstance(leaf, Tensor) else None for leaf in stack.leaves]
    losses = torch.vmap(one_loss, (axes, 0), randomness="different")(stack.leaves, views)
    edges = [use.edge for use in uses] + [get_gradient_edge(p) for p in parameters]
    found: Sequence[Tensor | None] = torch.autograd.grad(losses.sum(), edges, allow_unused=True)
    if any(gradient is not None for gradient in found[len(uses) :]):
        raise RuntimeError("a parameter was used in a way that cannot be intercepted")
    by_parameter = defaultdict(list)
    for use, gradient in zip(uses, found, strict=False):
        if gradient is not None:
            by_parameter[use.parameter].append(use.gradient(gradient))
    return losses.detach(), {index: merge(each) for index, each in by_parameter.items()}


class _Interceptor(TorchFunctionMode):
    def __init__(self, parameters: Sequence[Tensor], views: list[Tensor], uses: list[_Use]) -> None:
        super().__init__()
        self._parameters, self._views, self._uses = parameters, views, uses
        self._positions = {id(parameter): index for index, parameter in enumerate(parameters)}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in RULES and len(args) > 1 and id(args[1]) in self._positions:
            func = partial(RULES[func], partial(self._tap, self._positions[id(args[1])]))
        named = {name: self._own(value) for name, value in (kwargs or {}).items()}
        return func(*self._own(args), **named)

    def _own(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._own, value))
        position = self._positions.get(id(value))
        return value if position is None else self._views[position]

    def _tap(self, position: int, kernel: Kernel, example: Tensor) -> Tensor:
        def run(inputs: Tensor) -> Tensor:
            # The stand-in puts the result in the graph. Its own gradient is never computed.
            stand_in = self._parameters[position].detach().requires_grad_()
            result, watched, gradient = kernel(stand_in, inputs)
            if watched.requires_grad:
                self._uses.append(_Use(position, get_gradient_edge(watched), gradient))
            return result

        return _AcrossExamples.apply(run, example, self._views[position])


class _AcrossExamples(torch.autograd.Function):
    """Steps out of vmap to run a function on all examples' inputs, the examples in front."""

    @staticmethod
    def forward(run: Callable[[Tensor], Tensor], inputs: Tensor, view: Tensor) -> Tensor:
        raise RuntimeError("a fast rule ran under another transform than the trainer's vmap")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing to save: autograd records the operations inside `vmap` below."""

    @staticmethod
    def vmap(
        info: Any, axes: Any, run: Callable[[Tensor], Tensor], inputs: Tensor, view: Tensor
    ) -> tuple[Tensor, int]:
        # Only the trainer's vmap maps `view`, and it does so even if all examples share `inputs`.
        if axes[2] is None:
            raise RuntimeError("a fast rule ran under the model's own vmap")
        if axes[1] is None:
            return run(inputs.expand(info.batch_size, *inputs.shape)), 0
        return run(inputs.movedim(axes[1], 0)), 0
