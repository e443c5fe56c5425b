"""Helpers for tests and benchmarks: a model with random weights, and upstream's inference."""
