"""The options of an endpoint."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, field_validator

from tts_audit import Backend, Hertz, InputPath, Operational, Seconds
from tts_audit_http.url import KeyVariable, Url

SECRET_FIELD_PATTERN = re.compile(r"(key|token|secret|password|authorization)$", re.IGNORECASE)
# Excluded from serialization when None, so that an unset option does not affect cache keys.
OptionalName = Annotated[str | None, Field(min_length=1, exclude_if=lambda name: name is None)]


class Endpoint(Backend):
    model_config = ConfigDict(hide_input_in_errors=True)

    protocol: str
    """The API that the server implements."""
    url: Url = Field(repr=False)
    """The server's URL. Each `${VARIABLE}` is replaced with that environment variable's value."""
    model: str | None = None
    """For `openai` and `elevenlabs`: the model to request, if the server has several."""
    voice: OptionalName = None
    """For `openai` and `piper`: the voice to request. Only text is then sent, and no clip."""
    speaker: OptionalName = None
    """For `piper`: the name of the speaker, in a voice that has several."""
    voice_is_default: Annotated[bool, Operational] = False
    """For `openai`: declares that `voice` is the server's fallback for unknown names."""
    model_version: Annotated[str, BeforeValidator(str)] = ""
    """Identifies the weights; change it with them. Needed to resume a nondeterministic server."""
    extra: dict[str, JsonValue] = Field(default_factory=dict)
    """Additional fields to send with each query, such as `temperature`."""
    sample_rate: Hertz = Field(24_000, ge=8_000, le=192_000)
    """For `cosyvoice`, whose responses omit it: 24000 for versions 2 and 3, 22050 for 1."""
    prompt_prefix: OptionalName = None
    """For `cosyvoice`: version 3 needs `You are a helpful assistant.<|endofprompt|>` here."""
    shortest_clip: Annotated[Seconds | None, Field(gt=0), Operational] = None
    """The minimum reference duration that the server accepts, in seconds. For vLLM-Omni it is 1."""
    longest_clip: Annotated[Seconds | None, Field(gt=0)] = None
    """The longest reference, in seconds, that the server uses whole. Default: the protocol's."""

    folder: Annotated[InputPath | None, Operational] = None
    """For `xtts` and `gpt-sovits`: a directory that the server reads each clip from."""
    server_folder: Annotated[str | None, Operational] = None
    """The path of `folder` on the server, if it differs, as in a container."""
    clip_readers: Annotated[Literal["owner", "group", "all"], Operational] = "owner"
    """Who may read the clips in `folder`. Widen it if the server runs as another user."""

    key_env: Annotated[KeyVariable | None, Operational] = None
    """The name of the environment variable that holds the API key."""
    key_header: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9_-]+$"), Operational] = None
    """The header that carries the key. Default: the protocol's."""
    proxy: Annotated[Url | None, Operational] = Field(None, repr=False)
    """The URL of an HTTP proxy. Proxy environment variables are ignored."""

    max_queries: Annotated[int, Field(ge=1), Operational] = 10_000
    """The maximum number of synthesis requests per run, including retries and the preflight."""
    concurrency: Annotated[int, Field(ge=1, le=256), Operational] = 4
    """The maximum number of concurrent queries."""
    queries_per_minute: Annotated[float | None, Field(gt=0), Operational] = None
    """A rate limit, enforced by spacing the queries evenly."""
    timeout: Annotated[Seconds, Field(gt=0), Operational] = 120
    """The timeout of one query in seconds, from connecting to the last byte of the response."""
    retries: Annotated[int, Field(ge=0, le=100), Operational] = 4
    """The maximum number of retries after a timeout, a malformed response, HTTP 429 or 5xx."""
    backoff: Annotated[Seconds, Field(ge=0), Operational] = 1
    """The delay before the first retry in seconds. It doubles up to 60, with jitter added."""
    max_reply_mb: Annotated[float, Field(gt=0), Operational] = 64
    """The maximum response size, in megabytes."""
    preflight: Annotated[Literal["stop", "warn"], Operational] = "stop"
    """The action if the server appears to ignore the reference or `voice`, or to truncate audio."""

    @field_validator("extra")
    @classmethod
    def _reject_secret_fields(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if any(SECRET_FIELD_PATTERN.search(name) for name in extra):
            raise ValueError(
                "is written to the results, so it must not contain a key; use `key_env`"
            )
        return extra
