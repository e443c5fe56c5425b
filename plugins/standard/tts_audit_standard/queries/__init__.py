"""Queries: the prompts that an attack builds from a recording."""
