"""The server APIs that the `http` backend supports, one per module."""

from tts_audit import list_registered
from tts_audit_http.protocols.base import Protocol
from tts_audit_http.protocols.cosyvoice import CosyVoice
from tts_audit_http.protocols.elevenlabs import ElevenLabs
from tts_audit_http.protocols.fish import Fish
from tts_audit_http.protocols.gpt_sovits import GptSovits
from tts_audit_http.protocols.gradio import Gradio
from tts_audit_http.protocols.openai import OpenAI
from tts_audit_http.protocols.piper import Piper
from tts_audit_http.protocols.xtts import Xtts

BUNDLED_PROTOCOLS: list[type[Protocol]] = [
    OpenAI,
    Piper,
    CosyVoice,
    Fish,
    Gradio,
    Xtts,
    GptSovits,
    ElevenLabs,
]


def list_protocol_names() -> list[str]:
    return sorted({protocol.name for protocol in list_registered("register_protocols")})


def find_protocol(name: str) -> type[Protocol]:
    """Return the registered protocol called `name`. Raise `ValueError` unless exactly one is."""
    matches = [
        protocol for protocol in list_registered("register_protocols") if protocol.name == name
    ]
    if not matches:
        raise ValueError(
            f"there is no such protocol; choose from {', '.join(list_protocol_names())}"
        )
    if len(matches) > 1:
        modules = " and ".join(protocol.__module__ for protocol in matches)
        raise ValueError(f"{modules} each define the protocol {name!r}; uninstall one")
    return matches[0]
