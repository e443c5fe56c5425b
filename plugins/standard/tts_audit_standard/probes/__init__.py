"""Probes: the measurements that an attack makes on a model."""
