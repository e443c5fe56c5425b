"""The hook through which other plugins extend the `http` backend."""

from collections.abc import Iterable

import pluggy

hookspec = pluggy.HookspecMarker("tts_audit")


@hookspec
def register_protocols() -> Iterable[type]:  # type: ignore[empty-body]
    """Return subclasses of `tts_audit_http.Protocol`, one for each server API to support."""
