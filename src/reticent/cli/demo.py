def demo() -> None:
    """Run all three stages on bundled data, offline."""
