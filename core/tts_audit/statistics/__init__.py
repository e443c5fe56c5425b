"""Metrics, confidence intervals and hypothesis tests on membership scores."""
