"""The synthesizer of the `http` backend: all requests of one run.

Requests run on an event loop in a background thread. They continue while the core stores
generations, and `KeyboardInterrupt`, which is raised in the main thread, never interrupts a
cleanup.
"""

import asyncio
import time
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from threading import Thread
from typing import Any

from tts_audit import AuditError, Failure, Generation, Prompt, Request, ValidityIssue
from tts_audit_http.connection import Connection
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.errors import CUT_OFF, RequestError, TruncatedError
from tts_audit_http.preflight import Preflight, PreflightTarget
from tts_audit_http.protocols.base import Protocol, SynthesizeFn
from tts_audit_http.rate_limit import RateLimiter, T

NOT_COMPLETED = Failure("the run stopped first", transient=True)
SIGNAL_POLL_SECONDS = 0.1


class Session(PreflightTarget):
    """Sends the queries of one run to `endpoint`, using `protocol_class`."""

    def __init__(self, endpoint: Endpoint, protocol_class: type[Protocol]) -> None:
        self.endpoint = endpoint
        self._rate_limiter = RateLimiter(endpoint)
        self.protocol_class = protocol_class
        self._connection = Connection(
            endpoint, self._rate_limiter, protocol_class.route, protocol_class.key_header
        )
        self._protocol = protocol_class(endpoint, self._connection, self._rate_limiter)
        self._prompt_semaphore = asyncio.Semaphore(endpoint.concurrency)
        self._health_check_lock = asyncio.Lock()
        self._request_tasks: set[asyncio.Task[Any]] = set()
        self._repeats_are_identical = False
        self._canary_prompt: Prompt | None = None
        self._last_success_time = 0.0
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, name="tts-audit-http", daemon=True)
        self._thread.start()
        try:
            _wait_for_result(self._submit(self._open()))
        except BaseException:
            self.close()
            raise

    def preflight(self, prompts: Sequence[Prompt]) -> list[str | ValidityIssue]:
        preflight = Preflight(self)
        notes = preflight.run(prompts)
        self._repeats_are_identical = preflight.repeats_are_identical
        return [*notes, *sorted(self._protocol.notes)]

    def synthesize_with_voice(self, voice: str, prompt: Prompt, seed: int) -> Generation:
        return _wait_for_result(self._submit(self._synthesize_with_voice(voice, prompt, seed)))

    def confirm_voice(self) -> bool:
        try:
            return _wait_for_result(
                self._submit(self._rate_limiter.run_request(self._protocol.confirm_voice))
            )
        except RequestError:
            return False

    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> Sequence[Generation]:
        [generations] = self.speak_many([Request(prompt, seeds)])
        return generations

    def speak_many(self, requests: Sequence[Request]) -> Iterator[Sequence[Generation]]:
        """Yield the generations of each of `requests`, in order.

        On `AuditError` or `KeyboardInterrupt`, cancels the pending requests, yields the partial
        results and re-raises.
        """
        results: list[list[Generation]] = []
        futures: list[Future[None]] = []
        for index, request in enumerate(requests):
            if index and self._can_share_result(requests[index - 1], request):
                results.append(results[-1])
                futures.append(futures[-1])
            else:
                results.append([NOT_COMPLETED] * len(request.seeds))
                futures.append(self._submit(self._run_request(request, results[-1])))
        yielded_count = 0
        try:
            for future in futures:
                _wait_for_result(future)
                if self._rate_limiter.stop_error:
                    wait(futures)
                    raise self._rate_limiter.stop_error
                yielded_count += 1
                yield results[yielded_count - 1]
        except (AuditError, KeyboardInterrupt):
            self._submit(self._cancel_requests()).result()
            while results and all(generation is NOT_COMPLETED for generation in results[-1]):
                results.pop()
            # The completed queries were billed, so the caller must get to store them.
            yield from results[yielded_count:]
            raise
        finally:
            if yielded_count < len(requests) and not self._loop.is_closed():
                self._submit(self._cancel_requests()).result()

    def close(self) -> None:
        if self._loop.is_closed():
            return
        try:
            self._submit(self._close()).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _can_share_result(self, previous: Request, request: Request) -> bool:
        """Return whether `request` can reuse the result of `previous`.

        Comparing neighbors is enough: the core orders reference-free prompts so that equal texts
        are adjacent.
        """
        if not self._repeats_are_identical or self.endpoint.accepts == "reference":
            return False
        has_same_text = previous.prompt.text == request.prompt.text
        return has_same_text and len(previous.seeds) == len(request.seeds)

    def _submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _open(self) -> None:
        try:
            await self._protocol.open()
        except RequestError as error:
            raise self._build_unavailable_error(error) from None

    async def _synthesize_with_voice(self, voice: str, prompt: Prompt, seed: int) -> Generation:
        endpoint = self.endpoint.model_copy(update={"voice": voice})
        create_protocol = partial(
            type(self._protocol), endpoint, self._connection, self._rate_limiter
        )

        async def attempt() -> Generation:
            try:
                async with create_protocol().voice(prompt) as synthesize:
                    return await synthesize(seed)
            except AuditError:  # For example HTTP 404, which here refers to the voice.
                return Failure("refused")
            except RequestError as error:
                if error.reason in (CUT_OFF, "HTTP 500"):  # An unknown name crashes some servers.
                    return Failure("refused")
                raise

        try:
            return await self._rate_limiter.run_query(attempt)
        except RequestError as error:
            return error.to_failure()

    async def _cancel_requests(self) -> None:
        for task in self._request_tasks:
            task.cancel()
        await asyncio.gather(*self._request_tasks, return_exceptions=True)

    async def _close(self) -> None:
        await self._cancel_requests()
        try:
            await self._protocol.close()
        finally:
            await self._connection.close()

    async def _run_request(self, request: Request, generations: list[Generation]) -> None:
        """Write each result of `request` into `generations` on arrival, so a stop loses none."""
        task = asyncio.current_task()
        assert task
        self._request_tasks.add(task)
        task.add_done_callback(self._request_tasks.discard)

        async def store_generation(synthesize: SynthesizeFn, index: int) -> None:
            generation = await self._generate(synthesize, request.prompt, request.seeds[index])
            if self._repeats_are_identical:
                generations[:] = [generation] * len(generations)
            else:
                generations[index] = generation

        async with self._prompt_semaphore:
            if self._rate_limiter.stop_error or not generations:
                return
            try:
                async with (
                    self._protocol.voice(request.prompt) as synthesize,
                    asyncio.TaskGroup() as task_group,
                ):
                    for index in range(1 if self._repeats_are_identical else len(generations)):
                        task_group.create_task(store_generation(synthesize, index))
            except RequestError as error:
                # Transient, because the account rather than the clip may have caused the rejection.
                generations[:] = [Failure(error.reason, transient=True)] * len(generations)
                await self._check_health(error)
            except AuditError as error:
                self._rate_limiter.stop(error)

    async def _generate(self, synthesize: SynthesizeFn, prompt: Prompt, seed: int) -> Generation:
        """Return the audio from `synthesize` for `seed`, or a `Failure` after the last retry."""
        try:
            audio = await self._rate_limiter.run_query(partial(synthesize, seed))
        except TruncatedError as error:
            return error.to_failure()
        except RequestError as error:
            await self._check_health(error)
            # If the server now rejects every query, the failure is not specific to this record.
            return NOT_COMPLETED if self._rate_limiter.stop_error else error.to_failure()
        except AuditError as error:
            self._rate_limiter.stop(error)
            return NOT_COMPLETED
        self._canary_prompt = prompt
        self._last_success_time = time.monotonic()
        return audio

    async def _check_health(self, error: RequestError) -> None:
        """Stop the run if a canary query fails after `error`.

        The canary is the last successful prompt, which distinguishes a bad record from an
        unavailable server.
        """
        failed_at = time.monotonic()
        async with self._health_check_lock:
            if (
                self._rate_limiter.stop_error
                or not self._canary_prompt
                or self._last_success_time > failed_at
            ):
                return
            try:
                async with self._protocol.voice(self._canary_prompt) as synthesize:
                    await self._rate_limiter.run_query(partial(synthesize, 0))
            except TruncatedError:
                pass
            except RequestError:
                self._rate_limiter.stop(self._build_unavailable_error(error))
            except AuditError as fatal_error:
                self._rate_limiter.stop(fatal_error)
            self._last_success_time = time.monotonic()

    def _build_unavailable_error(self, error: RequestError) -> AuditError:
        return AuditError(
            f"{self._connection.origin} returns no usable response ({error}); check `url`, the "
            "server and any quota, then rerun the same command to resume",
            code="server_unavailable",
        )


def _wait_for_result(future: Future[T]) -> T:
    """Return the result of `future`, waking every `SIGNAL_POLL_SECONDS` to handle Ctrl-C.

    An untimed lock wait misses a SIGINT that arrives just before it blocks, or whose handler a
    native library has reinstalled with `SA_RESTART`.
    """
    while not future.done():
        wait([future], timeout=SIGNAL_POLL_SECONDS)
    return future.result()
