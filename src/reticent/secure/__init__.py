"""Two-party encrypted inference."""
