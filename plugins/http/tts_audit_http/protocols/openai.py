"""OpenAI's speech route: with a named voice, or with vLLM-Omni's `ref_audio` extension."""

from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import MappingProxyType

from tts_audit import Audio, Prompt
from tts_audit_http.errors import CUT_OFF, TruncatedError
from tts_audit_http.protocols.base import Protocol, SynthesizeFn, catch_parse_errors


class OpenAI(Protocol):
    name = "openai"
    route = "/v1/audio/speech"
    seeded = True
    longest_clip = 30
    hints = MappingProxyType(
        {"HTTP 400": "see the server's log. vLLM-Omni rejects clips under 1 s: set `shortest_clip`"}
    )
    options = frozenset({"model", "voice", "voice_is_default"})

    async def confirm_voice(self) -> bool:
        """Return whether `/v1/audio/voices` lists `voice`. Most compatible servers have it."""
        response = await self.connection.send("GET", "/v1/audio/voices", allow=range(300, 600))
        with catch_parse_errors():
            return response.is_success and self.endpoint.voice in list(response.json()["voices"])

    @asynccontextmanager
    async def voice(self, prompt: Prompt) -> AsyncIterator[SynthesizeFn]:
        fields = self.endpoint.extra | {"input": prompt.text, "response_format": "wav"}
        if self.endpoint.voice is None:
            clip = b64encode(prompt.reference.wav()).decode()
            fields["ref_audio"] = f"data:audio/wav;base64,{clip}"
        else:
            fields["voice"] = self.endpoint.voice
        if prompt.reference_text:
            fields["ref_text"] = prompt.reference_text
        if self.endpoint.model:
            fields["model"] = self.endpoint.model

        async def synthesize(seed: int) -> Audio:
            response = await self.connection.send("POST", self.route, json=fields | {"seed": seed})
            if response.headers.get("x-audio-truncated", "").lower() == "true":
                raise TruncatedError(CUT_OFF)
            return self.decode(response.content)

        yield synthesize
