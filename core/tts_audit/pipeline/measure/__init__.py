"""Measurement: the generations, similarities and losses of a list of work items."""
