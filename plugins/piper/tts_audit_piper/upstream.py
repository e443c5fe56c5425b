"""Imports from piper-tts, whose package is `piper` before version 1.9 and `piper_tts` from it."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

PACKAGE_NAME = "piper_tts" if find_spec("piper_tts") else "piper"


def import_upstream(module_name: str) -> ModuleType:
    """Return the module `module_name` of piper-tts, such as `train.vits.models`."""
    return import_module(f"{PACKAGE_NAME}.{module_name}")
