"""Image cells into pixels, scaled by constants only."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reticent.errors import InputError

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
MAX_PIXELS = 50_000_000


def is_image(cell: object) -> bool:
    if isinstance(cell, dict):  # Hugging Face data sets store {"bytes": ..., "path": ...}.
        return isinstance(cell.get("bytes"), bytes)
    return isinstance(cell, bytes | Path) or (isinstance(cell, np.ndarray) and cell.ndim in (2, 3))


def decode(cell: Any, bounds: tuple[float, float] | None) -> NDArray[np.float32]:
    """A cell's image as (channels, height, width) in [0, 1], with one or three channels."""
    if not is_image(cell):
        raise InputError("the cell holds no image. Remove the row or supply one.")
    content = cell["bytes"] if isinstance(cell, dict) else cell
    array = np.atleast_3d(content if isinstance(content, np.ndarray) else _open(content))
    if array.shape[2] in (1, 3, 4):
        array = array.transpose(2, 0, 1)
    if len(array) not in (1, 3, 4) or array.size == 0 or array.dtype.kind not in "buif":
        raise InputError(f"an array of shape {array.shape} is not a grey or colour image.")
    full = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
    low, high = bounds or (0, full)
    pixels = (array[:3].astype(np.float32) - low) / ((high - low) or 1)
    if np.isnan(pixels).any() or (bounds is None and not 0 <= pixels.min() <= pixels.max() <= 1):
        raise InputError(f"its pixels are not within 0 to {full}. Give their range in the schema.")
    return pixels.clip(0, 1)


def fit(pixels: NDArray[np.float32], shape: tuple[int, int, int]) -> NDArray[np.float32]:
    """The image converted to grey or colour, and resized, to have that shape."""
    channels, height, width = shape
    if len(pixels) > channels:
        pixels = np.tensordot(np.array([[0.299, 0.587, 0.114]], np.float32), pixels, 1)
    if pixels.shape[1:] != (height, width):
        size, method = (width, height), Image.Resampling.BILINEAR
        pixels = np.array([Image.fromarray(plane).resize(size, method) for plane in pixels])
    return np.broadcast_to(pixels, shape)


def _open(content: bytes | Path) -> NDArray[np.generic]:
    try:
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        with Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            grey = image.mode in ("1", "L", "I;16")
            return np.asarray(image if grey else image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"the image cannot be read ({error}). Replace or remove it.") from None
