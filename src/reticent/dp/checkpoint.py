"""A run's position, as one checksummed safetensors file in a secret folder.

No noise is stored: every step's follows from the key. Whoever reads the key can take it off.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from torch import Tensor

from reticent.dp.fingerprints import fingerprint
from reticent.dp.plan_file import plan_from_bytes, plan_to_bytes
from reticent.dp.plans import Plan
from reticent.errors import InputError
from reticent.store.atomic import state_folder, write_file
from reticent.store.documents import Document, damaged

_HEADER, _CHECKSUM, _PLAN = "header", "checksum", "plan"


class _Header(Document):
    contents: str  # JSON, in which tensors stand by their names.


@dataclass(frozen=True, repr=False)
class Keys:
    sampling: bytes
    noise: bytes


@dataclass(frozen=True)
class Checkpoint:
    completed: int
    keys: Keys
    bindings: Mapping[str, str]  # Fingerprints, by the words for them in an error.
    deviation: float
    model: Mapping[str, Any] = field(repr=False)
    optimizer: dict[str, Any] = field(repr=False)

    def to_bytes(self) -> bytes:
        tensors: dict[str, Tensor] = {}
        header = _Header(contents=json.dumps(_encode(vars(self), tensors)))
        tensors[_HEADER] = _text(json.dumps(header.to_json()))
        tensors[_CHECKSUM] = _text(fingerprint(sorted(tensors.items())))
        return safetensors.torch.save(tensors)

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        try:
            tensors = safetensors.torch.load(data)
            checksum = tensors.pop(_CHECKSUM)
            document = json.loads(tensors[_HEADER].numpy().tobytes())
        except (SafetensorError, KeyError, ValueError) as error:
            raise damaged(source, error) from None
        header = _Header.parse(document, source)
        if not torch.equal(checksum, _text(fingerprint(sorted(tensors.items())))):
            raise damaged(source, "its checksum is wrong")
        return cls(**_decode(json.loads(header.contents), tensors))

    def require(self, bindings: Mapping[str, str]) -> None:
        for name, value in bindings.items():
            if self.bindings.get(name) != value:
                raise another_run(name)


def another_run(difference: str) -> InputError:
    return InputError(
        f"The state folder holds a run with other {difference}, whose noise must not be used "
        "again. Repeat that run exactly, or give a new state folder: a new run spends ε anew."
    )


class StateFolder:
    """Holds `training.*`. A write succeeds only over the checkpoint that this run last saw.

    So of two runs that resume from one folder, only one can release any given step.
    """

    def __init__(self, path: str | Path) -> None:
        self._folder = state_folder(path)
        self._file, self._plan = (self._folder / f"training.{x}" for x in ("checkpoint", "plan"))
        self._lock = FileLock(self._folder / "training.lock", mode=0o600)
        self._seen: bytes | None = None
        self._plan_fingerprint = ""

    def read(self) -> tuple[Checkpoint, Plan] | None:
        """The checkpoint and its plan, if the run has begun."""
        with self._lock:
            if not self._file.exists():
                return None
            checkpoint = Checkpoint.from_bytes(self._file.read_bytes(), str(self._file))
            self._seen = self._checksum()
            plan = self._plan.read_bytes() if self._plan.exists() else b""
        if fingerprint([plan]) != checkpoint.bindings[_PLAN]:
            raise damaged(self._plan, "it is not the plan that the checkpoint was made with")
        self._plan_fingerprint = checkpoint.bindings[_PLAN]
        return checkpoint, plan_from_bytes(plan, str(self._plan))

    def write(self, checkpoint: Checkpoint, plan: Plan) -> None:
        """Durable on return. A crash or a full disk leaves the previous checkpoint."""
        with self._lock:
            if self._checksum() != self._seen:
                raise InputError(
                    f"Another run has written to {self._folder}, or its checkpoint was removed. "
                    "Publish nothing from this one, and start only one run on a state folder."
                )
            if self._seen is None:
                stored = plan_to_bytes(plan)
                write_file(self._plan, stored, force=True, secret=True)
                self._plan_fingerprint = fingerprint([stored])
            bindings = {**checkpoint.bindings, _PLAN: self._plan_fingerprint}
            data = replace(checkpoint, bindings=bindings).to_bytes()
            try:
                write_file(self._file, data, force=True, secret=True)
            finally:
                self._seen = self._checksum()

    def _checksum(self) -> bytes | None:
        if not self._file.exists():
            return None
        with safe_open(self._file, "numpy") as file:
            return file.get_tensor(_CHECKSUM).tobytes()


def _text(text: str) -> Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case Tensor():
            name = str(len(tensors))
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        case Mapping():
            return {"dict": [_encode(list(item), tensors) for item in value.items()]}
        case tuple():
            return {"tuple": _encode(list(value), tensors)}
        case list():
            return [_encode(item, tensors) for item in value]
        case Keys():
            return {"keys": [value.sampling.hex(), value.noise.hex()]}
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
    raise InputError(
        f"The state of the model or optimizer holds a {type(value).__name__}, which a checkpoint "
        "cannot keep without pickling. Hold it as tensors and plain values."
    )


def _decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name].clone()
        case {"dict": items}:
            return dict(_decode(items, tensors))
        case {"tuple": items}:
            return tuple(_decode(items, tensors))
        case {"keys": keys}:
            return Keys(*map(bytes.fromhex, keys))
        case list():
            return [_decode(item, tensors) for item in value]
    return value
