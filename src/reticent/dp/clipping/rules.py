"""Fast rules: operations whose per-example weight gradients follow from inputs and outputs.

A rule has its operation's signature after a `Tap`, through which it runs the part that involves
the weight. Other arguments, a bias for one, go the general way.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from reticent.dp.clipping.gradients import OuterProducts, PerExample, widen

# From the weight and the inputs of all examples, the examples in front: the result, the tensor
# whose gradient is wanted (not a view, which an in-place operation would cut out of the graph),
# and the way from that gradient to the weight's.
Kernel = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Callable[[Tensor], PerExample]]]
Tap = Callable[[Kernel, Tensor], Tensor]


def _linear(tap: Tap, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.dim() != 2:
        return functional.linear(input, weight, bias)
    product = tap(_linear_kernel, input)
    return product if bias is None else product + bias.to(product.dtype)


def _linear_kernel(
    weight: Tensor, inputs: Tensor
) -> tuple[Tensor, Tensor, Callable[[Tensor], PerExample]]:
    rows = inputs.reshape(-1, inputs.shape[-1])
    product = rows @ weight.T

    def by_example(values: Tensor) -> Tensor:
        return widen(values.detach()).reshape(len(inputs), -1, values.shape[-1])

    def weight_gradient(gradient: Tensor) -> PerExample:
        return OuterProducts(by_example(rows), by_example(gradient))

    return product.view(*inputs.shape[:-1], -1), product, weight_gradient


# Each operation's weight is its second argument.
RULES: dict[Callable[..., Any], Callable[..., Tensor]] = {functional.linear: _linear}
