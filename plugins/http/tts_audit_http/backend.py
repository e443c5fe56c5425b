"""The `http` backend: an endpoint's options combined with its protocol."""

import math
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from tts_audit import Accepts, Limits, Synthesizer, compute_digest
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.protocols import BUNDLED_PROTOCOLS, Protocol, find_protocol, list_protocol_names
from tts_audit_http.url import get_origin


class Http(Endpoint):
    """A TTS server that is accessed only through its URL."""

    name = "http"
    remote = True

    protocol: str = Field(
        json_schema_extra=lambda schema: schema.update(enum=[*list_protocol_names()])
    )
    """The API that the server implements."""

    @field_validator("protocol")
    @classmethod
    def _validate_protocol(cls, protocol: str) -> str:
        return find_protocol(protocol).name

    @model_validator(mode="after")
    def _validate_protocol_options(self) -> Self:
        protocol_specific_options = {
            name for protocol in BUNDLED_PROTOCOLS for name in protocol.options
        }
        problems = [
            f"the protocol {self.protocol} does not support `{name}`; remove it"
            for name in sorted(protocol_specific_options - self.protocol_class.options)
            if getattr(self, name) != type(self).model_fields[name].default
        ]
        problems += self.protocol_class.validate_options(self)
        if problems:
            raise ValueError("; ".join(problems))
        return self

    @property
    def protocol_class(self) -> type[Protocol]:
        return find_protocol(self.protocol)

    @property
    def accepts(self) -> Accepts:
        return self.protocol_class.accepts(self)

    @property
    def limits(self) -> Limits:
        if self.accepts != "reference":
            return Limits(longest=self.longest_clip or math.inf)
        return Limits(
            self.shortest_clip or self.protocol_class.shortest_clip,
            self.longest_clip or self.protocol_class.longest_clip,
        )

    @property
    def seeded(self) -> bool:
        return self.protocol_class.seeded or self.ignores_seeds

    @property
    def ignores_seeds(self) -> bool:
        return self.protocol_class.ignores_seeds(self)

    @property
    def batch_rows(self) -> int:
        return 32 * self.concurrency

    def count_withheld(self, clip_count: int) -> int:
        return self.protocol_class.count_withheld(clip_count)

    def fingerprint(self) -> str:
        # Add the full URL, because the inherited fingerprint hashes it with path segments masked.
        return compute_digest(super().fingerprint(), self.url)

    def describe(self) -> dict[str, Any]:
        caveat = self.protocol_class.caveat
        return {"endpoint": get_origin(self.url)} | ({"caveat": caveat} if caveat else {})

    @property
    def query_budget(self) -> float:
        return self.max_queries

    def load(self) -> Synthesizer:
        from tts_audit_http.session import Session

        return Session(self, self.protocol_class)
