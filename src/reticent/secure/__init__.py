"""Two-party encrypted inference."""

from pathlib import Path
from typing import TYPE_CHECKING

from reticent.net.invitation import Invitation

if TYPE_CHECKING:
    from reticent.secure.client import RemoteModel

__all__ = ["connect"]


def connect(invite: str | Path) -> "RemoteModel":
    """Connects to a server, given an invitation or the path of a file that holds one."""
    invitation = Invitation.read(invite)
    # Imported here because every layer of the protocol is imported through this package.
    from reticent.secure.client import RemoteModel

    return RemoteModel(invitation)
