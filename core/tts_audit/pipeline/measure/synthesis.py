"""Calls a synthesizer, and isolates the prompts on which it fails."""

from collections.abc import Iterator, Sequence

from tts_audit.api.backend import Failure, Generation, Prompt, Request, Synthesizer
from tts_audit.api.errors import AuditError, Unusable
from tts_audit.runtime.memory import retry_on_oom
from tts_audit.toolkit.redaction import redact_message

MAX_MESSAGE_WORDS = 40


def synthesize_with_retry(
    synthesizer: Synthesizer, requests: Sequence[Request]
) -> Iterator[tuple[Sequence[Generation], str | None]]:
    """Yield the generations of each of `requests`, and the redacted error if the backend crashed.

    After an exception the batch size is halved, until one prompt causes it or it stops occurring.
    """
    done_count, batch_size = 0, len(requests)
    while done_count < len(requests):
        batch = requests[done_count : done_count + batch_size]
        synthesize = _synthesize_batch if len(batch) > 1 else _synthesize_single
        try:
            for generations in synthesize(synthesizer, batch):
                done_count += 1
                yield generations, None
        except AuditError:
            raise
        except Exception as error:
            if len(batch) > 1:
                batch_size = len(batch) // 2
            else:
                failure, message = _convert_error(error, batch[0].prompt)
                done_count += 1
                yield [failure] * len(batch[0].seeds), message


def _synthesize_batch(
    synthesizer: Synthesizer, batch: Sequence[Request]
) -> Iterator[Sequence[Generation]]:
    outputs = iter(synthesizer.speak_many(batch))
    for request in batch:
        if (generations := next(outputs, None)) is None:
            raise AuditError(
                "The backend must answer every request. Report it.", code="contract_violation"
            )
        if len(generations) != len(request.seeds):
            raise AuditError(
                "The backend must give one generation for each seed. Report it.",
                code="contract_violation",
            )
        yield generations
    next(outputs, None)  # Runs the generator's cleanup, which may fail too.


def _synthesize_single(
    synthesizer: Synthesizer, batch: Sequence[Request]
) -> list[Sequence[Generation]]:
    """Synthesize a `batch` of one request, splitting its seeds if they do not fit in memory."""
    [request] = batch

    def synthesize_seeds(seeds: Sequence[int]) -> Sequence[Generation]:
        [generations] = _synthesize_batch(synthesizer, [Request(request.prompt, seeds)])
        return generations

    return [retry_on_oom(synthesize_seeds, request.seeds, "generation")]


def _convert_error(error: Exception, prompt: Prompt) -> tuple[Failure, str | None]:
    """Return the failure to store for `error`, and its redacted message if the backend crashed."""
    if isinstance(error, Unusable):
        return Failure(str(error)), None
    name = type(error).__name__
    message = redact_message(str(error), [prompt.text, prompt.reference_text or ""])
    summary = " ".join(message.split()[:MAX_MESSAGE_WORDS])
    return Failure(f"the backend raised {name}", transient=True), f"{name}: {summary}"
