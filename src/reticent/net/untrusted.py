"""A peer's words, made fit for a program, a log or a terminal."""

import json

_LONGEST = 500


def strict_json(data: bytes | memoryview) -> object:
    """Raises ValueError for what could not be written out again, such as 1e999 or half a
    surrogate pair, which Python's parser lets through."""
    try:
        document = json.loads(str(data, "utf-8"))
        json.dumps(document, allow_nan=False, ensure_ascii=False).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return document


def printable(words: object) -> str:
    """One short line, in which what could forge another or steer a terminal is escaped."""
    text = str(words)
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LONGEST])
    return line if len(text) <= _LONGEST else f"{line}…"
