"""XTTS-v2 as a backend of tts-audit."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Backend

hooks_version = 1


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_xtts.backend import XTTS

    return [XTTS]
