"""What the server, the client and the twin need of a network."""

from typing import Annotated, Protocol

from pydantic import Field

from reticent.secure.he.layout import MAX_INPUTS
from reticent.secure.shares.party import Party
from reticent.secure.shares.tensor import Shared
from reticent.secure.words import Array

Size = Annotated[int, Field(gt=0, le=MAX_INPUTS - 256)]  # Token types share the vocabulary's table.


class Network(Protocol):
    """An input's `length` is public: its padded tokens, or its features."""

    def takes(self, length: int) -> bool: ...

    def batch_size(self, length: int) -> int:
        """How many inputs run together, in bounded memory."""

    def logits(self, party: Party, count: int, length: int, inputs: Array | None) -> Shared:
        """Shaped (count, outputs). `inputs` is None on the server."""
