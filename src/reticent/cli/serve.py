def serve() -> None:
    """Serve a model to encrypted queries."""
