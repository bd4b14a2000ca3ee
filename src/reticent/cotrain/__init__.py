"""Federated co-training: sites share only hard labels on a public pool."""
