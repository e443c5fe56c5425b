"""Extractors that return one speaker embedding for a whole clip."""
