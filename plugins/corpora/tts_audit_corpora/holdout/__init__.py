"""Splits a training list before training."""
