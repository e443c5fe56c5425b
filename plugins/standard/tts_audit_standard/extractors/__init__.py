"""Extractors that return features for each frame of a clip."""
