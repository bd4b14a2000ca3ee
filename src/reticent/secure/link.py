"""One party's end of a protocol run. Both ends know every message's size from public shapes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reticent.net.channel import Channel
from reticent.secure.words import Array, Packing, pack, unpack


@dataclass(frozen=True)
class Link:
    channel: Channel
    is_server: bool

    def send(self, message: Array) -> None:
        self.channel.send(message)

    def receive(self, size: int) -> Array:
        return np.frombuffer(self.channel.receive(size), np.uint8)

    def swap(self, data: bytes) -> bytes:
        """Sends bytes and returns as many from the other party, in one flight."""
        self.channel.send(data)
        return bytes(self.channel.receive(len(data)))

    def exchange(self, fields: Iterable[tuple[Array, int]]) -> list[Array]:
        """Sends the low bits of some arrays and returns the other party's, in one flight."""
        packings, pieces = [], []
        for values, width in fields:
            packings.append(Packing(values.shape, width))
            pieces.append(pack(values, width))
        message = np.concatenate(pieces)
        self.send(message)
        return unpack(self.receive(message.size), packings)
