"""The ElevenLabs API: enroll the reference as a voice, synthesize with it, then delete it."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote
from uuid import uuid4

from tts_audit import Audio, AuditError, Prompt
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.errors import NonRetryableError, RequestError
from tts_audit_http.protocols.base import Protocol, SynthesizeFn, catch_parse_errors
from tts_audit_http.rate_limit import CLEANUP_TIMEOUT_SECONDS, RateLimiter

if TYPE_CHECKING:
    from tts_audit_http.connection import Connection

VOICE_NAME_PREFIX = "tts-audit-"
ANY_RUN_PATTERN = VOICE_NAME_PREFIX + "[0-9a-f]{32}"
MAX_PAGES = 100


class ElevenLabs(Protocol):
    name = "elevenlabs"
    route = "/v1/text-to-speech"
    key_header = "xi-api-key"
    options = frozenset({"model"})

    def __init__(
        self, endpoint: Endpoint, connection: "Connection", rate_limiter: RateLimiter
    ) -> None:
        super().__init__(endpoint, connection, rate_limiter)
        self._voice_name = VOICE_NAME_PREFIX + uuid4().hex
        self._enrolled_ids: set[str] = set()
        self._enrollment_tasks: set[asyncio.Task[str]] = set()
        self._unconfirmed_count = 0
        """Enrollments that got no response. Each may still have created a voice."""

    async def open(self) -> None:
        for voice_id in await self._find_voices(ANY_RUN_PATTERN):
            await self._delete_voice(voice_id)

    @asynccontextmanager
    async def voice(self, prompt: Prompt) -> AsyncIterator[SynthesizeFn]:
        voice_id = await self.rate_limiter.run_request(
            partial(self._enroll_voice, prompt.reference)
        )
        reenroll_lock = asyncio.Lock()
        fields = self.endpoint.extra | {"text": prompt.text}
        if self.endpoint.model:
            fields["model_id"] = self.endpoint.model

        async def synthesize(seed: int) -> Audio:
            nonlocal voice_id
            requested_id = voice_id
            response = await self.connection.send(
                "POST",
                f"{self.route}/{requested_id}",
                params={"output_format": "wav_24000"},
                json=fields | {"seed": seed},
                allow=[404],
            )
            if response.is_success:
                return self.decode(response.content)
            # Another run deletes all audit voices in the account when it starts.
            async with reenroll_lock:
                if voice_id == requested_id:
                    await self._delete_voice(requested_id)
                    voice_id = await self._enroll_voice(prompt.reference)
            raise RequestError("HTTP 404")

        try:
            yield synthesize
        finally:
            await self._delete_voice(voice_id)

    async def close(self) -> None:
        if self._enrollment_tasks:
            await asyncio.wait(self._enrollment_tasks, timeout=CLEANUP_TIMEOUT_SECONDS)
        for task in self._enrollment_tasks:
            task.cancel()
        with suppress(RequestError, AuditError):
            if self._unconfirmed_count:
                self._enrolled_ids.update(await self._find_voices(self._voice_name))
                self._unconfirmed_count = 0
        await asyncio.gather(*map(self._delete_voice, self._enrolled_ids), return_exceptions=True)
        if self._enrolled_ids or self._unconfirmed_count:
            raise self._build_cleanup_error()

    async def _enroll_voice(self, clip: Audio) -> str:
        """Enroll `clip` and return its voice ID.

        The request is shielded from timeouts and Ctrl-C, because the ID is needed to delete the
        voice.
        """
        task = asyncio.create_task(self._post_voice(clip))
        self._enrollment_tasks.add(task)
        task.add_done_callback(self._on_enrollment_done)
        return await asyncio.shield(task)

    def _on_enrollment_done(self, task: asyncio.Task[str]) -> None:
        self._enrollment_tasks.discard(task)
        with suppress(asyncio.CancelledError):
            task.exception()

    async def _post_voice(self, clip: Audio) -> str:
        self._unconfirmed_count += 1
        files = {"files": ("reference.wav", clip.wav(), "audio/wav")}
        try:
            response = await self.connection.send(
                "POST", "/v1/voices/add", data={"name": self._voice_name}, files=files
            )
        except AuditError:
            self._unconfirmed_count -= 1
            raise
        with catch_parse_errors():
            body = response.json()
            voice_id = _escape_voice_id(body["voice_id"])
        self._enrolled_ids.add(voice_id)
        self._unconfirmed_count -= 1
        if body.get("requires_verification"):
            await self._delete_voice(voice_id)
            raise NonRetryableError("the service wants this voice verified")
        return voice_id

    async def _delete_voice(self, voice_id: str) -> None:
        delete = partial(self.connection.send, "DELETE", f"/v1/voices/{voice_id}", allow=[400, 404])
        try:
            response = await self.rate_limiter.run_cleanup(delete)
            # HTTP 400 or 404 may only mean that the voice is already deleted.
            if not response.is_success and voice_id in await self._find_voices(ANY_RUN_PATTERN):
                raise self._build_cleanup_error()
        except (RequestError, AuditError):
            raise self._build_cleanup_error() from None
        self._enrolled_ids.discard(voice_id)

    async def _find_voices(self, name_pattern: str) -> list[str]:
        """Return the IDs of the account's voices whose names match `name_pattern`."""
        voice_ids: list[str] = []
        params = {"search": VOICE_NAME_PREFIX, "page_size": "100"}
        for _ in range(MAX_PAGES):
            fetch_page = partial(self.connection.send, "GET", "/v2/voices", params=params)
            response = await self.rate_limiter.run_cleanup(fetch_page)
            with catch_parse_errors():
                page = response.json()
                matches = [
                    voice
                    for voice in page["voices"]
                    if re.fullmatch(name_pattern, voice["name"] or "")
                ]
                voice_ids += [_escape_voice_id(voice["voice_id"]) for voice in matches]
                if not page["has_more"]:
                    return voice_ids
                params["next_page_token"] = page["next_page_token"][:4096]
        raise NonRetryableError("reply: an endless list of voices")

    def _build_cleanup_error(self) -> AuditError:
        return AuditError(
            f"An enrolled voice may still be stored at {self.connection.origin}, which did not "
            f"confirm its deletion; delete the account's voices named {VOICE_NAME_PREFIX}..., or "
            "rerun the same command, which deletes them before its first query",
            code="voice_not_deleted",
        )


def _escape_voice_id(voice_id: str) -> str:
    return quote(voice_id[:200], safe="")
