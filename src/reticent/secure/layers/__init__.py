"""Neural-network layers on shares. Both parties, and the twin, run the same functions."""
