"""Bounds on a layer's outputs that hold for every input, from its weights as they were rounded."""

import math
from dataclasses import dataclass

import numpy as np

from reticent.secure.layers.dense import SCALE, Dense, input_scale
from reticent.secure.layers.norm import (
    EPSILON_FLOOR,
    LENGTH_BITS,
    RADIUS_SLACK,
    LayerNorm,
    inverse_scale,
)
from reticent.secure.models.weights import OutOfRangeError
from reticent.secure.shares.tensor import Secret
from reticent.secure.words import Array

# Rounding on the way from one product to the next: two truncations and two changes of modulus.
ROUNDINGS = 4
_ACTIVATION_SLACK = 0.2  # GELU dips to −0.17, and its approximation errs.


def real(secret: Secret) -> Array:
    return secret.known * 2.0**-secret.scale


def require(bound: Array | float, limit: float, what: str) -> None:
    """Keeps a hundredth of the limit free, for roundings and coarse comparisons."""
    if not (largest := float(np.max(bound))) < 0.99 * limit:
        raise OutOfRangeError(f"{what} may reach {largest:.4g}, and the limit is {limit:.4g}")


@dataclass(frozen=True)
class Region:
    """Every centre + axes ∘ n + e with ‖n‖ ≤ 1 and |e| ≤ box, entry by entry."""

    centre: Array
    axes: Array
    box: Array

    @classmethod
    def within(cls, bound: Array) -> "Region":
        return cls(np.zeros_like(bound), np.zeros_like(bound), bound)

    @property
    def bound(self) -> Array:
        return np.abs(self.centre) + np.abs(self.axes) + self.box


def dense_bound(layer: Dense, region: Region, name: str) -> Array:
    weight = real(layer.weight)
    box = region.box + ROUNDINGS * 2.0 ** -input_scale(layer.limit)
    bound = (
        np.abs(region.centre @ weight + real(layer.bias))
        + np.sqrt(np.einsum("i,ij,ij->j", region.axes**2, weight, weight))
        + box @ np.abs(weight, out=weight)
    )
    require(bound, 2.0**layer.limit, f"the output of {name}")
    return bound


def activated(name: str, bound: Array) -> Region:
    return Region.within((np.ones_like(bound) if name == "tanh" else bound) + _ACTIVATION_SLACK)


def normalised(
    norm: LayerNorm, bound: Array, limits: tuple[int, int], scale: int, name: str
) -> Region:
    """What a LayerNorm gives, for inputs under `bound`. `limits` are its input's and output's."""
    width, (before, after) = len(bound), limits
    length = float(np.linalg.norm(bound)) + 1
    require(bound + bound.mean(), 2.0**before, f"the input of {name}")
    require(
        math.hypot(length, math.sqrt(width * norm.epsilon)),
        2.0 ** (before + LENGTH_BITS),
        f"the input of {name}",
    )
    # Exactly, a normalised row is at most √width long. Rounding the row adds the first excess, the
    # table for 1/σ the second, and rounding 1/σ the last.
    stretch = math.sqrt(1 + 1 / EPSILON_FLOOR) + 2**-9
    radius = stretch * math.sqrt(width) + 2 * length * 2.0 ** -inverse_scale(width, scale)
    require(radius, RADIUS_SLACK * math.sqrt(width), f"a row normalised by {name}")
    gain = real(norm.gain)
    region = Region(real(norm.bias), radius * gain, (np.abs(gain) + 1) * 2.0**-SCALE)
    require(region.bound, 2.0**after, f"the output of {name}")
    return region
