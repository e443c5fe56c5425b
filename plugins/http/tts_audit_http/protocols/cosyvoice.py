"""CosyVoice's FastAPI server, which streams headerless 16-bit PCM."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import MappingProxyType

import numpy as np

from tts_audit import Audio, Prompt
from tts_audit_http.errors import CUT_OFF, RequestError
from tts_audit_http.protocols.base import MAX_RESPONSE_SECONDS, Protocol, SynthesizeFn

MIN_REFERENCE_RATE_HZ = 16_000


class CosyVoice(Protocol):
    name = "cosyvoice"
    route = "/inference_zero_shot"
    longest_clip = 30
    options = frozenset({"sample_rate", "prompt_prefix"})
    hints = MappingProxyType(
        {
            CUT_OFF: "the server crashed after it sent its status, and its log says why. "
            "'Invalid file: tensor' is a bug in CosyVoice's own server.py since December 2025 "
            "(its issues 1794 and 1805): have it save `prompt_wav` to a file and pass that path "
            "on. '<|endofprompt|> not detected' means version 3: set `prompt_prefix: "
            '"You are a helpful assistant.<|endofprompt|>"`'
        }
    )

    @asynccontextmanager
    async def voice(self, prompt: Prompt) -> AsyncIterator[SynthesizeFn]:
        clip = prompt.reference.at(max(prompt.reference.rate, MIN_REFERENCE_RATE_HZ))
        files = {"prompt_wav": ("reference.wav", clip.wav(), "audio/wav")}
        # The prefix precedes the first text in the model's input.
        prefix = self.endpoint.prompt_prefix or ""
        if prompt.reference_text:
            route = self.route
            texts = {"tts_text": prompt.text, "prompt_text": prefix + prompt.reference_text}
        else:
            route = "/inference_cross_lingual"
            texts = {"tts_text": prefix + prompt.text}
        fields = self.endpoint.extra | texts

        async def synthesize(seed: int) -> Audio:
            response = await self.connection.send("POST", route, data=fields, files=files)
            content_type = response.headers.get("Content-Type", "")
            is_text = "html" in content_type or "json" in content_type
            if is_text or response.content.startswith(b"RIFF"):
                # Not raw PCM, although `_decode_pcm` would accept it.
                return self.decode(response.content)
            return self._decode_pcm(response.content)

        yield synthesize

    def _decode_pcm(self, content: bytes) -> Audio:
        # The server sends its status before synthesis, so an error appears as an incomplete body.
        if not content or len(content) % 2:
            raise RequestError(CUT_OFF)
        rate = self.endpoint.sample_rate
        if len(content) / 2 / rate > MAX_RESPONSE_SECONDS:
            raise RequestError(f"reply: longer than {MAX_RESPONSE_SECONDS:g} s")
        self.notes.add(
            f"The server states no sample rate, so its audio was decoded at {rate} Hz "
            "(`sample_rate`). CosyVoice 2 and 3 use 24000 Hz, and version 1 uses 22050 Hz."
        )
        return Audio(np.frombuffer(content, "<i2") / np.float32(32768), rate)
