"""The base class for servers that accept no upload and read each reference from a file path."""

import os
import re
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

from tts_audit import Audio, AuditError, Prompt
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.protocols.base import Protocol, SynthesizeFn

AUDIT_CLIP_PATTERN = re.compile(r"tts-audit-[0-9a-f]{32}\.wav")
FILE_MODES = {"owner": 0o600, "group": 0o640, "all": 0o644}


class SharedDirectoryProtocol(Protocol):
    options = frozenset({"folder", "server_folder", "clip_readers"})

    @classmethod
    def validate_options(cls, endpoint: Endpoint) -> list[str]:
        directory = endpoint.folder
        if directory and directory.is_dir() and os.access(directory, os.W_OK):
            return []
        return [f"{cls.name} needs `folder`: a writable directory that the server can read"]

    async def open(self) -> None:
        assert self.endpoint.folder
        self._directory = self.endpoint.folder
        for path in self._directory.iterdir():
            if AUDIT_CLIP_PATTERN.fullmatch(path.name) and os.access(path, os.W_OK):
                path.unlink(missing_ok=True)

    @abstractmethod
    async def request_audio(self, prompt: Prompt, clip_path: str, seed: int) -> Audio:
        """Synthesize `prompt` with `seed`. `clip_path` is the reference's path on the server."""

    @asynccontextmanager
    async def voice(self, prompt: Prompt) -> AsyncIterator[SynthesizeFn]:
        # These servers cache a reference by its file name, so each name is unique.
        path = self._directory / f"tts-audit-{uuid4().hex}.wav"
        clip_path = f"{self.endpoint.server_folder or self._directory}/{path.name}"

        async def synthesize(seed: int) -> Audio:
            # Check on every attempt, because another run deletes these files when it starts.
            if not path.exists():
                self._write_clip(path, prompt.reference)
            return await self.request_audio(prompt, clip_path, seed)

        try:
            yield synthesize
        finally:
            path.unlink(missing_ok=True)

    def _write_clip(self, path: Path, clip: Audio) -> None:
        mode = FILE_MODES[self.endpoint.clip_readers]
        try:
            path.touch(mode, exist_ok=False)
            path.chmod(mode)
            path.write_bytes(clip.wav())
        except OSError as error:
            raise AuditError(
                f"Can't write a clip to {self._directory} ({error.strerror}); free disk space, or "
                "choose another `folder`",
                code="clip_write_failed",
            ) from None
