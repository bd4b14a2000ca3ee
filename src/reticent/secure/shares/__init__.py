"""Fixed-point tensors shared between two parties, and the operations that layers are made of."""
