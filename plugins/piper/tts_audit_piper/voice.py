"""Piper's `PiperVoice`, which phonemizes text and synthesizes it sentence by sentence."""

import re
from typing import Any

import onnxruntime

from tts_audit import InputError
from tts_audit_piper.upstream import import_upstream

onnxruntime.disable_telemetry_events()


def create_voice(session: Any, voice_config: dict[str, Any]) -> Any:
    """Return a `PiperVoice` that runs `session`. With None, it can only phonemize."""
    try:
        config = import_upstream("config").PiperConfig.from_dict(voice_config)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"piper-tts can't read the voice's JSON config ({type(error).__name__}: {error}). "
            "Use the file that the trainer wrote, and the trainer's version of piper-tts.",
            "invalid_model_config",
        ) from None
    return import_upstream("voice").PiperVoice(session, config)


def escape_phoneme_markup(text: str) -> str:
    """Return `text` with repeated brackets collapsed, since Piper parses `[[...]]` as phonemes."""
    return re.sub(r"\[+", "[", text)
