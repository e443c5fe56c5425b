"""A backend for Piper's voices, which take a text and no reference clip."""

import os
from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Backend

hooks_version = 1

# ONNX Runtime sends telemetry unless this is set before it initializes.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_piper.backend import Piper

    return [Piper]
