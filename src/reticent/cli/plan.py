def plan() -> None:
    """Find a noise mechanism."""
