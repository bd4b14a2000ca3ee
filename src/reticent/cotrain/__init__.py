"""Federated co-training: sites share hard labels on a public pool, and nothing else."""

from reticent.cotrain.consensus import Rule
from reticent.cotrain.label_noise import Xor
from reticent.cotrain.simulator import Result, simulate
from reticent.cotrain.site import Site

__all__ = ["Result", "Rule", "Site", "Xor", "simulate"]
