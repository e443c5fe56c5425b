"""The one function that makes every verdict, gate status and exit status: `audit.decide`.

It is pure. `inputs.py` and `outputs.py` define its values, and docs/method.md tabulates its rules.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
