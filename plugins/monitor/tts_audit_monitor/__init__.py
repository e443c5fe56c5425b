"""Monitors the leakage of a text-to-speech model while it trains.

Each name loads on first use, so neither trainer's library is needed for the other's callback.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
