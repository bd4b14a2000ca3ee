def query() -> None:
    """Query a server with encrypted input."""
