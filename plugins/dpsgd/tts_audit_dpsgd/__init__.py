"""A defense that fine-tunes with differential privacy, on any trainable backend."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Defense

hooks_version = 1


@hookimpl
def register_defenses() -> "list[type[Defense]]":
    from tts_audit_dpsgd.defense import DpSgd

    return [DpSgd]
