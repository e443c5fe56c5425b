"""Caches one loaded model per process between tasks."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tts_audit.api.backend import Synthesizer
from tts_audit.api.losses import LossModel

MIN_LOAD_SECONDS_FOR_GC = 0.5
"""A model that loads faster is too small to justify a full garbage collection."""

_local_models: dict[str, tuple[Any, float]] = {}
_remote_models: dict[str, Synthesizer] = {}
"""Clients use no memory and count their queries, so they are cached for the whole run."""


def get_or_load_model(component: Any, key: str, *arguments: Any) -> Any:
    """Return the cached model for `key`, or else `component.load(*arguments)`.

    Loading a local model unloads the previous one.
    """
    if getattr(component, "remote", False):
        return _remote_models.get(key) or _remote_models.setdefault(key, component.load())
    if key not in _local_models:
        unload_model()
        start_time = time.monotonic()
        _local_models[key] = component.load(*arguments), time.monotonic() - start_time
    return _local_models[key][0]


def unload_model() -> None:
    """Close the cached local model, if there is one, and free its memory."""
    if not _local_models:
        return
    model, load_seconds = _local_models.popitem()[1]
    if isinstance(model, Synthesizer | LossModel):
        model.close()
    del model
    if load_seconds > MIN_LOAD_SECONDS_FOR_GC:
        gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


@contextmanager
def model_cache_scope() -> Iterator[None]:
    """Close all cached models on exit."""
    try:
        yield
    finally:
        # Close each model, even if closing another one raises.
        with ExitStack() as stack:
            stack.callback(unload_model)
            while _remote_models:
                stack.callback(_remote_models.popitem()[1].close)
