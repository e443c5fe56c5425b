"""XTTS servers, which take no upload: xtts-api-server and Coqui's `tts-server`."""

from tts_audit import Audio, Prompt
from tts_audit_http.protocols.shared_directory import SharedDirectoryProtocol


class Xtts(SharedDirectoryProtocol):
    name = "xtts"
    route = "/tts_to_audio/"

    async def open(self) -> None:
        await super().open()
        # Of the two servers, only Coqui's has this route.
        response = await self.rate_limiter.run_request(
            lambda: self.connection.send("GET", "/locales", allow=(404, 405, 501))
        )
        self._is_coqui = response.is_success

    async def request_audio(self, prompt: Prompt, clip_path: str, seed: int) -> Audio:
        language = "zh-cn" if prompt.language == "zh" else prompt.language
        fields = self.endpoint.extra | {"text": prompt.text, "speaker_wav": clip_path}
        if self._is_coqui:
            form = fields | {"language_id": language}
            response = await self.connection.send("POST", "/api/tts", data=form)
        else:
            body = fields | {"language": language}
            response = await self.connection.send("POST", self.route, json=body)
        return self.decode(response.content)
