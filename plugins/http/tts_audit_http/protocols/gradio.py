"""F5-TTS's Gradio app: upload the clip, queue a call, wait for it, download the result."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

from tts_audit import Audio, Prompt
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.errors import RequestError
from tts_audit_http.protocols.base import Protocol, SynthesizeFn, catch_parse_errors

SLIDER_DEFAULTS = {"cross_fade_duration": 0.15, "nfe_step": 32, "speed": 1.0}
"""The last arguments of `basic_tts`, in order, at the app's defaults."""


class Gradio(Protocol):
    name = "gradio"
    route = "/gradio_api/call/basic_tts"
    seeded = True
    longest_clip = 12
    caveat = (
        "F5's app uses the checkpoint that was last chosen on its page, by any visitor, "
        "and starts with the public base model. The audit can't identify that checkpoint."
    )

    @classmethod
    def validate_options(cls, endpoint: Endpoint) -> list[str]:
        unknown = endpoint.extra.keys() - SLIDER_DEFAULTS.keys()
        return [f"with gradio, `extra` takes only {', '.join(SLIDER_DEFAULTS)}"] if unknown else []

    @asynccontextmanager
    async def voice(self, prompt: Prompt) -> AsyncIterator[SynthesizeFn]:
        path = await self.rate_limiter.run_request(lambda: self._upload_clip(prompt.reference))
        clip = {"path": path, "meta": {"_type": "gradio.FileData"}}
        sliders = {**SLIDER_DEFAULTS, **self.endpoint.extra}.values()
        remove_silence = randomize_seed = False

        async def synthesize(seed: int) -> Audio:
            texts = prompt.reference_text, prompt.text
            output_path = await self._call_app(
                clip, *texts, remove_silence, randomize_seed, seed, *sliders
            )
            # Download by path. The output's URL is ignored because it could point to any host.
            response = await self.connection.send("GET", f"/gradio_api/file={quote(output_path)}")
            return self.decode(response.content)

        yield synthesize

    async def _upload_clip(self, clip: Audio) -> str:
        files = {"files": ("reference.wav", clip.wav(), "audio/wav")}
        response = await self.connection.send("POST", "/gradio_api/upload", files=files)
        with catch_parse_errors():
            return str(response.json()[0])

    async def _call_app(self, *arguments: object) -> str:
        """Call `basic_tts` with `arguments`, and return the server path of its first output."""
        response = await self.connection.send("POST", self.route, json={"data": arguments})
        with catch_parse_errors():
            event_id = quote(response.json()["event_id"][:200], safe="")
        stream = await self.connection.send("GET", f"{self.route}/{event_id}")
        _, complete, data = stream.content.partition(b"event: complete\ndata:")
        if not complete:
            raise RequestError("the app reported an error")
        with catch_parse_errors():
            return str(json.loads(data.splitlines()[0])[0]["path"][:4096])
