"""Model folders, privacy cards and atomic writes."""
