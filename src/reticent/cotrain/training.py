"""How one party trains."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reticent.dp.recipe import Recipe


@dataclass(frozen=True)
class Training:
    """The seed fixes initial weights, trees and pool batches. It never reaches privacy noise."""

    epsilon: float = math.inf
    delta: float | None = None
    recipe: "Recipe | None" = None
    seed: int | None = None

    @property
    def private(self) -> bool:
        return self.epsilon != math.inf
