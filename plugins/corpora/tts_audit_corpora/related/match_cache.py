"""Caches whether two clips match."""

from collections.abc import Callable

from tts_audit.runtime import Store

STORE_NAMESPACE = "twins"


def get_or_compute_match(store: Store, key: str, compute_match: Callable[[], bool]) -> bool:
    """Return the result under `key` in `store`. If it is missing, store `compute_match()`."""
    if (entry := store.get(STORE_NAMESPACE, key)) is None:
        entry = {"same": compute_match()}
        store.put(STORE_NAMESPACE, key, entry)
    return entry["same"]
