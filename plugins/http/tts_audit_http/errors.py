"""Errors of a single request. A reason never quotes the response, which may echo a secret."""

from tts_audit import Failure

CUT_OFF = "cut off"


class RequestError(Exception):
    """A request failed, and a retry may succeed. `reason` is the code that its `Failure` stores."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def to_failure(self) -> Failure:
        return Failure(self.reason, transient=True)


class NonRetryableError(RequestError):
    """A request failed, and is not retried until the next run."""


class RejectedError(NonRetryableError):
    """The server rejected a request permanently. The failure is cached, so no run retries it."""

    def to_failure(self) -> Failure:
        return Failure(self.reason)


class TruncatedError(RejectedError):
    """The server is healthy, and reports that it stopped before the end of the text."""
