"""Rows of a dataset as stacks of batches of one, so that not even `collate` can mix examples."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten
from torch.utils.data import Dataset, TensorDataset, default_collate

from reticent.dp.sampling import Indices

Collate = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Stack:
    """Batches of one example that have one shape. Each tensor has the examples in front."""

    leaves: list[Any]
    structure: TreeSpec
    size: int

    def batch(self, leaves: Sequence[Any]) -> Any:
        """One example's leaves, in the form that the loss expects."""
        return tree_unflatten(leaves, self.structure)

    def example(self, index: int) -> Any:
        return self.batch(self._select(index))

    def part(self, start: int, stop: int) -> "Stack":
        return Stack(self._select(slice(start, stop)), self.structure, min(stop, self.size) - start)

    def _select(self, index: int | slice) -> list[Any]:
        return [leaf[index] if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]


@dataclass(frozen=True)
class Loader:
    dataset: Dataset[Any]
    collate: Collate | None
    device: torch.device

    def together(self, indices: Indices) -> Any:
        """An ordinary batch."""
        if self.collate is None and type(self.dataset) is TensorDataset:
            batch = list(self.dataset[torch.from_numpy(indices.copy())])
        else:
            batch = (self.collate or default_collate)([self.dataset[i] for i in indices.tolist()])
        leaves, structure = tree_flatten(batch)
        moved = [leaf.to(self.device) if hasattr(leaf, "to") else leaf for leaf in leaves]
        return tree_unflatten(moved, structure)

    def apart(self, indices: Indices) -> list[Stack]:
        if not len(indices):
            return []
        if self.collate is None and type(self.dataset) is TensorDataset:
            leaves, structure = tree_flatten(self.together(indices))
            return [Stack([leaf.unsqueeze(1) for leaf in leaves], structure, len(indices))]
        alike: dict[tuple[TreeSpec, Hashable], list[list[Any]]] = defaultdict(list)
        for position, index in enumerate(indices.reshape(-1, 1)):
            leaves, structure = tree_flatten(self.together(index))
            # Anything but a tensor cannot be stacked, and keeps its example on its own.
            shapes = [(x.shape, x.dtype) if isinstance(x, Tensor) else position for x in leaves]
            alike[structure, tuple(shapes)].append(leaves)
        return [
            Stack([_stack(leaf) for leaf in zip(*examples, strict=True)], structure, len(examples))
            for (structure, _), examples in alike.items()
        ]


def _stack(leaves: tuple[Any, ...]) -> Any:
    return torch.stack(leaves) if isinstance(leaves[0], Tensor) else leaves[0]
