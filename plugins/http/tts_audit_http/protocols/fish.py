"""Fish Speech's server."""

from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tts_audit import Audio, Prompt
from tts_audit_http.protocols.base import Protocol, SynthesizeFn


class Fish(Protocol):
    name = "fish"
    route = "/v1/tts"
    seeded = True

    @asynccontextmanager
    async def voice(self, prompt: Prompt) -> AsyncIterator[SynthesizeFn]:
        clip = b64encode(prompt.reference.wav()).decode()
        fields = {
            **self.endpoint.extra,
            "text": prompt.text,
            "references": [{"audio": clip, "text": prompt.reference_text}],
            "format": "wav",
            "streaming": False,
        }

        async def synthesize(seed: int) -> Audio:
            response = await self.connection.send("POST", self.route, json=fields | {"seed": seed})
            return self.decode(response.content)

        yield synthesize
