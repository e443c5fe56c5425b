"""Scorers: functions from a probe's evidence to membership scores."""
