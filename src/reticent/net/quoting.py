"""A peer's words, made fit for a log or a terminal."""

_LONGEST = 500


def printable(words: object) -> str:
    """One short line, in which what could forge another or steer a terminal is escaped."""
    text = str(words)
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LONGEST])
    return line if len(text) <= _LONGEST else f"{line}…"
