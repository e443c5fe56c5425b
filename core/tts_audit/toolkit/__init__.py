"""Utilities for backends and extractors: models, checkpoints, decoding and spectra."""
