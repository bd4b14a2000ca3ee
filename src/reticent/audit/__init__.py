"""Membership inference against a model, and against what a co-training run shared."""
