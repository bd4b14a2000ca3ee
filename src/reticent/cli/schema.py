def schema() -> None:
    """Draft a schema to edit."""
