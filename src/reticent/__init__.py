"""Private training, federated co-training and encrypted inference."""
