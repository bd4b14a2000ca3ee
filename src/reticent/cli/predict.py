def predict() -> None:
    """Predict locally."""
