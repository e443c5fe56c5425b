"""Request scheduling: concurrency, the rate limit, `max_queries`, timeouts and retries."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    retry_if_exception_type,
    retry_if_not_exception_type,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from tts_audit import AuditError, Seconds
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.errors import NonRetryableError, RequestError
from tts_audit_http.url import get_origin

T = TypeVar("T")
Attempt = Callable[[], Awaitable[T]]

RESUME_HINT = (
    ". If the server is nondeterministic for a fixed seed, set `model_version` first, or every "
    "run starts from the beginning"
)

MAX_RETRY_AFTER_SECONDS: Seconds = 600
MAX_BACKOFF_SECONDS: Seconds = 60
CLEANUP_TIMEOUT_SECONDS: Seconds = 30


class RateLimiter:
    """Schedules requests. After `stop`, in-flight requests finish and only cleanups may start."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.query_count = 0
        self.stop_error: AuditError | None = None
        self._stop_event = asyncio.Event()
        self._query_semaphore = asyncio.Semaphore(endpoint.concurrency)
        self._paused_until = 0.0
        self._next_query_time = 0.0

    def stop(self, error: AuditError) -> None:
        """Make waiting and future requests raise `error`. The first error is kept."""
        self.stop_error = self.stop_error or error
        self._stop_event.set()

    def apply_retry_after(self, retry_after: str) -> None:
        """Pause all requests for the duration in the header value `retry_after`."""
        seconds = _parse_retry_after(retry_after)
        if seconds > MAX_RETRY_AFTER_SECONDS:
            raise AuditError(
                f"{get_origin(self.endpoint.url)} sent Retry-After: {seconds / 60:.0f} minutes; "
                "rerun the same command after that to resume",
                code="retry_after_too_long",
            )
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def run_query(self, attempt: Attempt[T]) -> T:
        """Run the synthesis request `attempt`. Retries count toward `max_queries` and the rate."""
        async with self._query_semaphore:
            return await self._run_with_retries(attempt, self._acquire_query, self.endpoint.timeout)

    async def run_request(self, attempt: Attempt[T]) -> T:
        """Run `attempt`, a request that synthesizes nothing, such as an upload."""
        return await self._run_with_retries(attempt, self._acquire_request, self.endpoint.timeout)

    async def run_cleanup(self, attempt: Attempt[T]) -> T:
        """Run `attempt`, a request that must be sent even after `stop`."""
        timeout = min(self.endpoint.timeout, CLEANUP_TIMEOUT_SECONDS)
        return await self._run_with_retries(attempt, self._acquire_cleanup, timeout)

    async def _run_with_retries(
        self, attempt: Attempt[T], acquire: Callable[[float], Awaitable[None]], timeout: Seconds
    ) -> T:
        """Return the result of `attempt`, retried with exponential backoff.

        Each attempt first awaits `acquire` with its earliest start time, then has `timeout`
        seconds.
        """
        not_before = 0.0
        backoff = self.endpoint.backoff

        async def run_attempt() -> T:
            await acquire(not_before)
            try:
                # One deadline covers the request and response, so a slow stream can't extend it.
                async with asyncio.timeout(timeout):
                    return await attempt()
            except TimeoutError:
                raise RequestError("timed out") from None

        async def schedule_retry(seconds: float) -> None:
            """Delay the next attempt by `seconds`. `acquire` waits, so `stop` can interrupt."""
            nonlocal not_before
            not_before = time.monotonic() + seconds

        retrying = AsyncRetrying(
            sleep=schedule_retry,
            stop=stop_after_attempt(self.endpoint.retries + 1),
            wait=wait_exponential(backoff, MAX_BACKOFF_SECONDS) + wait_random(0, backoff),
            retry=retry_if_exception_type(RequestError)
            & retry_if_not_exception_type(NonRetryableError),
            reraise=True,
        )
        return await retrying(run_attempt)

    async def _acquire_query(self, not_before: float) -> None:
        await self._wait_until(lambda: max(not_before, self._paused_until, self._next_query_time))
        if self.query_count >= self.endpoint.max_queries:
            hint = "" if self.endpoint.has_declared_version else RESUME_HINT
            raise AuditError(
                f"Stopped at max_queries ({self.query_count}, including retries and preflight); "
                f"increase it, or rerun the same command to send as many again{hint}",
                code="max_queries_reached",
            )
        self.query_count += 1
        if queries_per_minute := self.endpoint.queries_per_minute:
            self._next_query_time = time.monotonic() + 60 / queries_per_minute

    async def _acquire_request(self, not_before: float) -> None:
        await self._wait_until(lambda: max(not_before, self._paused_until))

    async def _acquire_cleanup(self, not_before: float) -> None:
        await asyncio.sleep(max(not_before, self._paused_until) - time.monotonic())

    async def _wait_until(self, get_deadline: Callable[[], float]) -> None:
        """Sleep until `get_deadline()`, which may move later. Raise `stop_error` once it is set."""
        while not self.stop_error and (delay := get_deadline() - time.monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop_event.wait(), delay)
        if self.stop_error:
            raise self.stop_error


def _parse_retry_after(retry_after: str) -> Seconds:
    """Return the delay in `retry_after`, given as seconds or a date. Return 0 if malformed."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time() if date else float(retry_after))
    return 0.0
