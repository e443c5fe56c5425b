"""The base class of protocols, and response decoding."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import TYPE_CHECKING, ClassVar

from tts_audit import Accepts, Audio, Prompt, Seconds
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.errors import CUT_OFF, RequestError

if TYPE_CHECKING:
    from tts_audit_http.connection import Connection
    from tts_audit_http.rate_limit import RateLimiter

SynthesizeFn = Callable[[int], Awaitable[Audio]]
"""Takes a seed and makes one attempt at one generation."""

MAX_RESPONSE_SECONDS: Seconds = 600


class Protocol(ABC):
    """A server API. Subclasses set `name` and `route`, and implement `voice`."""

    name: ClassVar[str]
    route: ClassVar[str]
    """The URL path of synthesis requests."""
    seeded: ClassVar[bool] = False
    shortest_clip: ClassVar[Seconds] = 0
    longest_clip: ClassVar[Seconds] = math.inf
    key_header: ClassVar[str] = "Authorization"
    options: ClassVar[frozenset[str]] = frozenset()
    """The protocol-specific options that this protocol supports."""
    caveat: ClassVar[str] = ""
    hints: ClassVar[Mapping[str, str]] = {}
    """Hints by failure reason, for failures with a known cause on this server."""

    def __init__(
        self, endpoint: Endpoint, connection: "Connection", rate_limiter: "RateLimiter"
    ) -> None:
        self.endpoint = endpoint
        self.connection = connection
        self.rate_limiter = rate_limiter
        self.notes: set[str] = set()

    @classmethod
    def validate_options(cls, endpoint: Endpoint) -> list[str]:
        """Return a message for each option of `endpoint` that is invalid for this protocol."""
        return []

    @classmethod
    def accepts(cls, endpoint: Endpoint) -> Accepts:
        return "reference" if endpoint.voice is None else "voice"

    @classmethod
    def ignores_seeds(cls, endpoint: Endpoint) -> bool:
        """Return whether the server is known to return identical audio for identical text."""
        return False

    @classmethod
    def count_withheld(cls, clip_count: int) -> int:
        """Return how many of `clip_count` listed clips the model's usual trainer withholds."""
        return 0

    async def confirm_voice(self) -> bool:
        """Return whether the server confirms `voice`. Called if a nonexistent one sounds equal."""
        return False

    async def open(self) -> None:  # noqa: B027
        """Initialize the protocol, and delete resources left by a killed run."""

    @abstractmethod
    def voice(self, prompt: Prompt) -> AbstractAsyncContextManager[SynthesizeFn]:
        """Return a context manager that yields the synthesis function for `prompt`.

        It uploads any reference on entry, and deletes it on exit if the API allows.
        """

    async def close(self) -> None:  # noqa: B027
        """Delete the resources that this run created."""

    def decode(self, file: bytes) -> Audio:
        """Return the audio in the response body `file`. Raise `RequestError` if it is invalid."""
        # A streamed WAV header declares a size of 0 or a very large one, which is not truncation.
        declared_size = int.from_bytes(file[4:8], "little")
        is_incomplete = len(file) < declared_size <= self.connection.max_response_bytes
        if file.startswith(b"RIFF") and is_incomplete:
            raise RequestError(CUT_OFF)
        try:
            audio = Audio.read(file, longest=MAX_RESPONSE_SECONDS)
        except ValueError as error:
            raise RequestError(f"reply: {error}") from None
        if not file.startswith((b"RIFF", b"fLaC")):
            self.notes.add(
                "The server was asked for WAV and sent another format. A lossy codec can hide "
                "part of a leak."
            )
        return audio


@contextmanager
def catch_parse_errors() -> Iterator[None]:
    """Convert parsing exceptions to a `RequestError` that does not quote the response."""
    try:
        yield
    except (ValueError, LookupError, TypeError, RecursionError):
        raise RequestError("reply: not in this protocol's form") from None
