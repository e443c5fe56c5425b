"""CosyVoice2 as a backend of tts-audit."""

import os
from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Backend

hooks_version = 1

# ONNX Runtime sends telemetry unless this is set before it is initialized.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_cosyvoice2.backend import CosyVoice2

    return [CosyVoice2]
