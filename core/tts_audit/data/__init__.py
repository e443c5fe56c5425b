"""Scans corpora, and splits their clips into the groups that an audit compares."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
