"""Fuzz targets, and ways to damage a valid message. `guided.py` runs the targets for longer."""

import copy
import inspect
import json
import socket
from contextlib import contextmanager

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reticent.errors import PeerError
from reticent.net.channel import HEADER, Channel

EDGES = [0, 1, -1, 2, 3, 63, 64, 65, 255, 256, 2**31, 2**32 - 1, 2**63, 2**64 - 1, 10**400]
_ODD_VALUES = [
    *EDGES,
    *(None, True, 0.5, 1e308, -1e308, 5e-324, float("inf"), float("nan")),
    *("", "%", "a\nb", "\x1b[2J", "\ud800", "\0", "../a", "a" * 5000),
    *([], {}, [[]], [None], {"a\nb": 1}, json.loads("[" * 300 + "]" * 300)),
]


def explore(check, examples):
    seeded = {"derandomize": True, "database": None, "max_examples": examples}
    settings(deadline=None, suppress_health_check=list(HealthCheck), **seeded)(check)()


def target(examples):
    """Makes a test of a function of `draw` and any fixtures."""

    def decorate(function):
        def test(**fixtures):
            @given(st.data())
            def check(data):
                try:
                    function(data.draw, **fixtures)
                except BaseException as error:
                    # Rust's panics are no `Exception`, so Hypothesis would not shrink them.
                    if type(error).__name__ == "PanicException":
                        raise AssertionError("Rust panicked.") from error
                    raise

            explore(check, examples)

        _, *fixtures = inspect.signature(function).parameters.values()
        test.__signature__ = inspect.Signature(fixtures)
        return test

    return decorate


@contextmanager
def may_refuse(*kinds):
    """The only way to fail is one of these errors, with one short line that is safe to print."""
    try:
        yield
    except kinds or PeerError as error:  # noqa: B030
        assert str(error).isprintable()  # noqa: PT017
        assert len(str(error)) < 1000  # noqa: PT017


def mangled_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        new = draw(st.binary(max_size=8))
        data[start : start + draw(st.sampled_from([len(new), 0, 1, len(data)]))] = new
    return bytes(data)


def mangled_json(draw, document):
    """A copy in which a few values are removed, repeated, renamed or replaced."""
    root = [json.loads(json.dumps(document))]
    places = list(_places(root))
    for _ in range(draw(st.integers(1, 3))):
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        if key not in _keys(holder):
            continue
        match draw(st.sampled_from(["odd", "odd", "near", "twin", "remove", "repeat"])):
            case "twin":
                other, other_key = places[draw(st.integers(0, len(places) - 1))]
                if other_key in _keys(other):
                    holder[key] = json.loads(json.dumps(other[other_key]))
            case "near" if isinstance(holder[key], str):
                holder[key] = mangled_bytes(draw, ascii(holder[key])[1:-1].encode()).decode(
                    "latin-1"
                )
            case "near":
                holder[key] = draw(st.integers(-2, 600))
            case "remove" if holder is not root:
                del holder[key]
            case "repeat" if isinstance(holder, dict):
                holder[draw(st.text(max_size=4))] = holder[key]
            case "repeat":
                holder.append(holder[key])
            case _:
                holder[key] = copy.copy(_ODD_VALUES[draw(st.integers(0, len(_ODD_VALUES) - 1))])
    return root[0]


def _keys(value):
    return value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)


def _places(holder):
    for key in _keys(holder):
        yield holder, key
        yield from _places(holder[key])


def frame(message):
    payload = json.dumps(message).replace("Infinity", "1e999").encode()
    return HEADER.pack(len(payload), 1) + payload


@contextmanager
def fed(data):
    """A channel whose peer has sent `data`, and takes whatever it is sent."""
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(data[:100_000])
        theirs.shutdown(socket.SHUT_WR)
        channel = Channel(ours)
        channel.send = lambda _: None
        try:
            yield channel
        finally:
            channel.abort()
