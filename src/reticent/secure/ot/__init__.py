"""Oblivious transfer, from the elliptic curve up. Every step runs in both directions at once."""
