"""Tells whether a fine-tuned text-to-speech model leaks its training data.

The public interface is the names here and the names that the subpackages export. A plugin imports
nothing else from the core. Each name loads on first use, so the command line starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
