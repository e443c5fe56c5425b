"""Piper's HTTP server, version 1.5 or later. It receives only text."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from tts_audit import Accepts, Audio, InputError, Prompt
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.protocols.base import Protocol, SynthesizeFn, catch_parse_errors

NO_NOISE = {"noise_scale": 0, "noise_w_scale": 0}
"""The server accepts no seed. Without noise it is deterministic, so each text needs one query."""


class Piper(Protocol):
    name = "piper"
    route = "/synthesize"
    options = frozenset({"voice", "speaker"})

    @classmethod
    def validate_options(cls, endpoint: Endpoint) -> list[str]:
        reserved_fields = endpoint.extra.keys() & {"voice", "speaker", "speaker_id"}
        return ["give `voice` and `speaker` as options, not in `extra`"] if reserved_fields else []

    @classmethod
    def accepts(cls, endpoint: Endpoint) -> Accepts:
        return "voice" if endpoint.voice or endpoint.speaker else "text"

    @classmethod
    def ignores_seeds(cls, endpoint: Endpoint) -> bool:
        return not any(endpoint.extra.get(scale) for scale in NO_NOISE)

    @classmethod
    def count_withheld(cls, clip_count: int) -> int:
        """Return the trainer's holdout of `clip_count`: a random 10% plus 5 test clips."""
        return clip_count // 10 + 5

    async def open(self) -> None:
        """Validate `voice` and `speaker`, because the server maps unknown names to its default."""
        default_voice, voices = await self.rate_limiter.run_request(self._fetch_voices)
        listed_name = _to_listed_name(self.endpoint.voice or default_voice)
        speaker = self.endpoint.speaker
        if listed_name not in voices:
            raise self._build_unknown_name_error("voice", list(voices))
        if (speaker or voices[listed_name]) and speaker not in voices[listed_name]:
            raise self._build_unknown_name_error("speaker", voices[listed_name])
        self._is_default = listed_name == _to_listed_name(default_voice)

    async def confirm_voice(self) -> bool:
        return self._is_default

    @asynccontextmanager
    async def voice(self, prompt: Prompt) -> AsyncIterator[SynthesizeFn]:
        fields: dict[str, Any] = {**NO_NOISE, **self.endpoint.extra, "text": prompt.text}
        fields |= self.endpoint.model_dump(include={"voice", "speaker"})

        async def synthesize(seed: int) -> Audio:
            response = await self.connection.send("POST", self.route, json=fields)
            return self.decode(response.content)

        yield synthesize

    async def _fetch_voices(self) -> tuple[str, dict[str, list[str]]]:
        """Return the default voice's name, and each voice's speakers (empty if it has one)."""
        info, voices = [await self.connection.send("GET", route) for route in ("/info", "/voices")]
        with catch_parse_errors():
            default_voice = str(info.json()["voice"]["name"])
            speakers_by_voice = {
                name: list(voice["speaker_id_map"]) if voice["num_speakers"] > 1 else []
                for name, voice in dict(voices.json()).items()
            }
        return default_voice, speakers_by_voice

    def _build_unknown_name_error(self, option: str, known_names: list[str]) -> InputError:
        requested = getattr(self.endpoint, option)
        if requested:
            problem = f"has no {option} {requested!r}"
        else:
            problem = "has several speakers in this voice"
        names = ", ".join(name[:60] for name in known_names[:10]) + (
            ", ..." if known_names[10:] else ""
        )
        hint = f"set `{option}` to one of {names}" if known_names else f"remove `{option}`"
        return InputError(f"{self.connection.origin} {problem}; {hint}", f"unknown_{option}")


def _to_listed_name(voice: str) -> str:
    """Return `voice` as the server lists it: its suffix removal strips a character set."""
    return voice.rstrip(".onxjs")
