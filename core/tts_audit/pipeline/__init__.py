"""The stages of an audit: plan, fine-tune, measure, score, decide and write the results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
