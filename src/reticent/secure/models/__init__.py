"""Whole models: reading them, proving their ranges, and running them on shares."""
