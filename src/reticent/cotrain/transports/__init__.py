"""Carriers of the messages between machines: HTTPS, and Flower."""
