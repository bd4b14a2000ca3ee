"""Named arrays and a JSON header in one safetensors file, under a checksum."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from reticent.dp.workloads import Array
from reticent.store.documents import damaged


def pack(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    content: dict[str, NDArray[Any]] = {
        name: np.ascontiguousarray(array) for name, array in arrays.items()
    }
    content["header"] = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
    content["checksum"] = np.frombuffer(_checksum(content), np.uint8)
    return safetensors.numpy.save(content)


def unpack(data: bytes, source: str) -> tuple[object, dict[str, Array]]:
    """The header and the arrays, in float64. The checksum finds accidents; it proves no origin."""
    try:
        content = safetensors.numpy.load(data)
        if content.pop("checksum").tobytes() != _checksum(content):
            raise ValueError("its checksum does not match")
        header = json.loads(content.pop("header").tobytes())
    except KeyError:
        raise damaged(source, "it is not a Reticent plan") from None
    except (SafetensorError, ValueError, RecursionError) as error:
        raise damaged(source, error) from None
    return header, {name: np.asarray(array, np.float64) for name, array in content.items()}


def _checksum(content: Mapping[str, NDArray[Any]]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(content.items()):
        digest.update(f"{name}{array.shape}{array.dtype}".encode())
        digest.update(array.data)
    return digest.digest()
