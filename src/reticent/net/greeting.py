"""The first exchange on a connection: the client's version and token, and the server's verdict.

Every version keeps these two messages readable, so that a mismatch can be named.
"""

import re
from enum import StrEnum
from importlib.metadata import version

from reticent.errors import PeerError
from reticent.net.channel import Channel
from reticent.net.invitation import Invitation
from reticent.net.link import Limits
from reticent.net.tls import dial

VERSION = version("reticent")
LIMITS = Limits(silence=10, patience=10, read_ahead=1 << 16)
"""What a peer may cost before it is known."""
_LONGEST = 1024


class Verdict(StrEnum):
    WELCOME = "welcome"
    OTHER_VERSION = "other version"
    UNKNOWN_TOKEN = "unknown token"
    BUSY = "busy"
    SHARE_TAKEN = "share taken"


def join(invitation: Invitation) -> Channel:
    """Opens a channel to the invitation's server. The token goes out after the pin is checked."""
    link = dial(invitation.address, invitation.fingerprint, LIMITS)
    channel = Channel(link)
    try:
        channel.send_json({"version": VERSION, "token": invitation.token})
        reply = channel.receive_json(_LONGEST)
        if reply.get("verdict") != Verdict.WELCOME:
            reason = _explain(reply.get("verdict"), reply.get("version"))
            raise PeerError(f"The server at {invitation.address} {reason}")
    except BaseException:
        channel.abort()
        raise
    link.set_limits(Limits())
    return channel


def hear(channel: Channel) -> tuple[str, str]:
    """The client's version, safe to log, and its token."""
    hello = channel.receive_json(_LONGEST)
    return _printable(hello.get("version")), str(hello.get("token"))


def answer(channel: Channel, verdict: Verdict) -> None:
    channel.send_json({"version": VERSION, "verdict": verdict})


def _explain(verdict: object, theirs: object) -> str:
    match verdict:
        case Verdict.BUSY:
            return "is busy: it has as many clients as it takes at once. Try again later."
        case Verdict.SHARE_TAKEN:
            return (
                "is busy: this invitation has its share of the connections. "
                "Close one of them, or try again later."
            )
        case Verdict.UNKNOWN_TOKEN:
            return "refused the invitation as unknown or revoked. Ask its owner for a new one."
    return (
        f"runs Reticent {_printable(theirs)} and this is Reticent {VERSION}. "
        "Install the same version on both sides."
    )


def _printable(claimed: object) -> str:
    is_version = isinstance(claimed, str) and re.fullmatch(r"[0-9A-Za-z.+!-]{1,32}", claimed)
    return str(claimed) if is_version else "(unknown)"
