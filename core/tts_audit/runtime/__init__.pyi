from .model_cache import get_or_load_model, unload_model
from .process import compute_context
from .progress import format_duration, progress_bar, show_progress
from .random_state import preserve_random_state
from .store import Entry, Store, make_private_directory

__all__ = [
    "Entry",
    "Store",
    "compute_context",
    "format_duration",
    "get_or_load_model",
    "make_private_directory",
    "preserve_random_state",
    "progress_bar",
    "show_progress",
    "unload_model",
]
