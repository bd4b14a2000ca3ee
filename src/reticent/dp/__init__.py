"""Training under differential privacy with correlated noise."""
