from .attack import get_component_names
from .schema import Config
from .sweeps import format_sweep_suffix
from .target import WEIGHT_OPTIONS

__all__ = ["WEIGHT_OPTIONS", "Config", "format_sweep_suffix", "get_component_names"]
