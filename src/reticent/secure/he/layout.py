"""How a matrix lies in ciphertexts: BOLT's compact packing, in an interleaved order.

A ciphertext holds `height` rows of 2c columns, so every slot is used. Slot i of its first half has
column i mod c of row ⌊i/c⌋, and the second half has the next c columns. Rotating by 0 to 2c − 1,
with and without swapping the halves, brings every column of a row to every place of the row before.
Baby steps rotate the inputs, and giant steps the partial sums (Halevi and Shoup, CRYPTO 2018).
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from reticent.secure.he.parameters import BFV
from reticent.secure.he.polynomials import SWAP, N, rotation
from reticent.secure.words import Array, ceil_div, pad_to

HEIGHTS = [1 << power for power in range(4, 13)]
BABY_STEPS = (1, 2, 4, 8, 16)
MAX_SOURCES = 512  # Rotated ciphertexts held at once: 200 MB.
MAX_INPUTS = MAX_SOURCES * N // HEIGHTS[0]

# Agreed: rough microseconds of work, with traffic at 1 Gbit/s. They only rank the layouts.
_KEY, _UPLOAD, _DOWNLOAD = 10_000, 1700, 1100
_BABY_STEP, _GIANT_STEP, _DIAGONAL, _SLOTS_A_MICROSECOND = 150, 300, 3, 128


@dataclass(frozen=True)
class Layout:
    """For `count` products of a rows × inputs matrix with an inputs × outputs one."""

    count: int
    rows: int
    inputs: int
    outputs: int
    height: int
    baby_steps: int

    @property
    def width(self) -> int:
        return N // self.height

    @property
    def bands(self) -> int:
        """Groups of `height` rows."""
        return ceil_div(self.rows, self.height)

    @property
    def uploads(self) -> int:
        return ceil_div(self.inputs, self.width)

    @property
    def downloads(self) -> int:
        return ceil_div(self.outputs, self.width)

    @property
    def sources(self) -> int:
        return self.uploads * self.baby_steps

    @property
    def giant_steps(self) -> int:
        return self.width // self.baby_steps

    @property
    def automorphisms(self) -> list[int]:
        last = self.baby_steps if self.giant_steps > 1 else self.baby_steps - 1
        return [*map(rotation, range(1, last + 1)), SWAP]

    @property
    def is_sound(self) -> bool:
        noise = BFV.fresh_noise + (BFV.rotation_noise if self.baby_steps > 1 else 0)
        coefficients = self.uploads * 2 * self.width * self.width
        return (
            self.baby_steps <= self.width
            and self.sources <= MAX_SOURCES
            and BFV.can_flood(coefficients, noise, rotations=2 * self.giant_steps)
        )

    @property
    def cost(self) -> int:
        sums = self.downloads * 2 * self.giant_steps
        band = (
            self.uploads * (_UPLOAD + (self.baby_steps - 1) * _BABY_STEP)
            + self.downloads * _DOWNLOAD
            + sums * _GIANT_STEP
            + sums * self.sources * (_DIAGONAL + self.width // _SLOTS_A_MICROSECOND)
        )
        return self.count * self.bands * band + len(self.automorphisms) * _KEY

    def to_slots(self, matrix: Array, band: int, ciphertexts: range) -> Array:
        """The slots of some of a band's ciphertexts."""
        columns = slice(ciphertexts.start * self.width, ciphertexts.stop * self.width)
        block = matrix[band * self.height : (band + 1) * self.height, columns]
        block = pad_to(block, (self.height, len(ciphertexts) * self.width))
        return block.reshape(self.height, -1, self.width // 2).swapaxes(0, 1).reshape(-1, N)

    def from_slots(self, slots: Array) -> Array:
        """The products, shaped (count, rows, outputs), from all result slots in order."""
        halves = slots.reshape(self.count * self.bands, -1, self.height, self.width // 2)
        rows = np.roll(halves, 1, axis=2).swapaxes(1, 2)
        products = rows.reshape(self.count, self.bands * self.height, -1)
        return products[:, : self.rows, : self.outputs]


@cache
def choose_layout(count: int, rows: int, inputs: int, outputs: int) -> Layout:
    """The cheapest layout whose noise can be flooded. It depends on the shapes alone."""
    layouts = (
        Layout(count, rows, inputs, outputs, height, baby_steps)
        for height in HEIGHTS
        for baby_steps in BABY_STEPS
    )
    return min((layout for layout in layouts if layout.is_sound), key=lambda layout: layout.cost)
