def train() -> None:
    """Train under differential privacy."""
