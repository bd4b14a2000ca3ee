"""The FFT mechanism (arXiv 2211.06530): the square root of a circulant that holds prefix sums."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, toeplitz

from reticent.dp.mechanisms.stamped import ClosedForm
from reticent.dp.workloads import Array


@dataclass(frozen=True, eq=False)
class Fourier(ClosedForm):
    """C is the root's first n columns. The `fast` decoder is its first n rows."""

    name = "fft"
    decoders = ("optimal", "fast")

    def stamp(self) -> Array:
        root = self._root()
        return toeplitz(root, np.roll(root[::-1], 1)[: self.size])

    def gram(self) -> Array:
        return toeplitz(np.fft.irfft(np.abs(self._spectrum()))[: self.size])

    def stamp_inverse(self) -> Array:
        if self.decoder == "optimal":
            return super().stamp_inverse()
        root = self._root()
        return np.diff(toeplitz(root[: self.size], np.roll(root[::-1], 1)), axis=0, prepend=0)

    def covariance_factor(self) -> Array:
        if self.decoder == "optimal":
            return super().covariance_factor()
        # Circulants commute, so the fast decoder of prefix sums has BBᵀ = CᵀC.
        return np.diff(cholesky(self.gram(), lower=True), axis=0, prepend=0)

    def _spectrum(self) -> NDArray[np.complex128]:
        spectrum = np.fft.rfft(np.ones(self.size), 2 * self.size)
        spectrum[2::2] = 0  # Exactly, since a square root would magnify the rounding.
        return spectrum

    def _root(self) -> Array:
        return np.fft.irfft(np.sqrt(self._spectrum()))
