import numpy as np
from numpy.typing import NDArray

def fill_gaussian(
    key: bytes, row: int, part: int, out: NDArray[np.float32] | NDArray[np.float64]
) -> None: ...
