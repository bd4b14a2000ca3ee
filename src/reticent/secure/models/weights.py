"""Layers built from named float weights on the server, and from shapes alone on the client."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reticent.secure.layers.dense import Dense, fraction_bits, input_scale
from reticent.secure.layers.norm import NORMAL_SCALE, LayerNorm
from reticent.secure.shares.tensor import Secret
from reticent.secure.words import Array, Shape


class OutOfRangeError(ValueError):
    """A preset is too narrow for a model."""


@dataclass(frozen=True)
class Weights:
    floats: Mapping[str, Array] | None

    def secret(self, name: str, shape: Shape, scale: int) -> Secret:
        if self.floats is None:
            return Secret(shape, scale, None)
        scaled = np.rint(self.floats[name] * 2.0**scale)
        # Matrices are most of a model's memory, so they get the narrower type.
        dtype = np.int32 if len(shape) > 1 else np.int64
        if max(scaled.max(), -scaled.min()) >= np.iinfo(dtype).max:
            raise OutOfRangeError(
                f"{name} has weights as large as {np.abs(scaled).max() / 2**scale:.3g}"
            )
        return Secret(shape, scale, scaled.astype(dtype, order="C"))

    def dense(self, name: str, inputs: int, outputs: int, limit: int) -> Dense:
        total = fraction_bits(limit)
        weight = self.secret(f"{name}.weight", (inputs, outputs), total - input_scale(limit))
        return Dense(weight, self.secret(f"{name}.bias", (outputs,), total), limit)

    def norm(self, name: str, width: int, limit: int, epsilon: float) -> LayerNorm:
        total = fraction_bits(limit)
        gain = self.secret(f"{name}.weight", (width,), total - NORMAL_SCALE)
        return LayerNorm(gain, self.secret(f"{name}.bias", (width,), total), epsilon)
