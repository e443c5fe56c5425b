"""A defense that truncates the reference clip before synthesis."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Defense

hooks_version = 1


@hookimpl
def register_defenses() -> "list[type[Defense]]":
    from tts_audit_truncation.defense import Truncation

    return [Truncation]
