"""Runs the generation items that the store lacks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tts_audit.api.backend import Failure, Generation, Request, Synthesizer
from tts_audit.api.errors import AuditError, Unusable
from tts_audit.pipeline.measure.generation_cache import is_pending, save_generation
from tts_audit.pipeline.measure.models import Model, SeededQuery
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.measure.synthesis import synthesize_with_retry
from tts_audit.pipeline.work_items import WorkItem
from tts_audit.runtime import model_cache
from tts_audit.runtime.process import compute_context
from tts_audit.runtime.progress import progress_bar
from tts_audit.runtime.store import Store
from tts_audit.runtime.thread_pool import map_in_threads
from tts_audit.toolkit.batching import iter_batches
from tts_audit.toolkit.redaction import redact_message

MAX_CONSECUTIVE_CRASHES = 16
"""If this many prompts in a row crash the backend, the cause is not in the prompts."""


def find_pending_items(session: Session, items: Iterable[WorkItem[Model]]) -> list[WorkItem[Model]]:
    """Return the generation `items` that are not fully cached, with only their pending repeats."""
    pending: dict[str, WorkItem[Model]] = {}
    for item in items:
        keys = {repeat: session.get_generation_key(item, repeat) for repeat in item.repeats}
        if repeats := [repeat for repeat, key in keys.items() if is_pending(session.store, key)]:
            pending[keys[item.repeats[0]]] = item._replace(repeats=repeats)
    return list(pending.values())


def generate_pending(
    session: Session, pending: Sequence[WorkItem[Model]], requested_count: int, operation: str
) -> None:
    """Generate the `pending` items of one model, which are part of `requested_count` in all.

    `operation` names the work in the progress bar.
    """
    if not pending:
        return
    model, tasks = pending[0].model, _build_tasks(session, pending)
    generation_count = sum(len(item.repeats) for item in pending)
    # If most prompts are cached, the pending ones are those that failed in an earlier run.
    may_give_up = 2 * len(pending) > requested_count
    results = (task() for task in tasks) if model.backend.remote else session.runner(tasks)
    consecutive_crashes: list[str] = []
    with progress_bar(f"{operation} ({model.name})", generation_count) as advance:
        for done_count, crashes in results:
            advance(done_count)
            consecutive_crashes = [] if None in crashes else [*consecutive_crashes, *crashes]
            max_crash_count = min(MAX_CONSECUTIVE_CRASHES, requested_count)
            if may_give_up and len(consecutive_crashes) >= max_crash_count:
                raise AuditError(
                    f"The backend {model.backend.name!r} fails on every prompt "
                    f"({consecutive_crashes[-1]}). Check its options and its installation, then "
                    "run the audit again to resume.",
                    code="backend_always_fails",
                )


@dataclass(frozen=True)
class GenerationTask:
    """Generates one batch. It returns the number of generations, and each prompt's crash."""

    store: Store
    model: Model
    query: SeededQuery
    items: Sequence[WorkItem[Model]]

    @compute_context()
    def __call__(self) -> tuple[int, list[str | None]]:
        synthesizer = model_cache.get_or_load_model(self.model.backend, self.model.instance_key)
        run_requests = partial(self._run_requests, synthesizer)
        if self.model.backend.thread_safe:
            batches = ([request] for request in self._iter_requests())
            crashes = [crash for batch in map_in_threads(run_requests, batches) for crash in batch]
        else:
            crashes = run_requests(list(self._iter_requests()))
        return sum(len(item.repeats) for item in self.items), crashes

    def _iter_requests(self) -> Iterator[tuple[list[str], Request]]:
        """Yield each request after its generations' keys. A rejected prompt is stored at once."""
        for item in self.items:
            [clip] = item.clips
            keys = [self.model.get_generation_key(self.query, clip, n) for n in item.repeats]
            try:
                prompt = self.model.build_prompt(self.query, clip)
            except Unusable as error:
                self._save(keys, [Failure(str(error))] * len(keys), [clip.record.text])
            else:
                yield keys, Request(prompt, [self.query.derive_seed(clip, n) for n in item.repeats])

    def _run_requests(
        self, synthesizer: Synthesizer, batch: list[tuple[list[str], Request]]
    ) -> list[str | None]:
        crashes = []
        outputs = synthesize_with_retry(synthesizer, [request for _, request in batch])
        for (keys, request), (generations, crash) in zip(batch, outputs, strict=True):
            crashes.append(crash)
            self._save(keys, generations, [request.prompt.text, request.prompt.reference_text])
        return crashes

    def _save(
        self, keys: list[str], generations: Sequence[Generation], transcripts: list[str | None]
    ) -> None:
        """Store `generations`, with no word of `transcripts` in the reason of a failure."""
        for key, generation in zip(keys, generations, strict=True):
            if isinstance(generation, Failure):
                reason = redact_message(generation.reason, filter(None, transcripts))
                generation = replace(generation, reason=reason)
            save_generation(self.store, key, generation)


def _build_tasks(session: Session, items: Sequence[WorkItem[Model]]) -> list[GenerationTask]:
    """Return tasks of at most `batch_rows` generations, each for one query."""
    model = items[0].model
    max_size = model.backend.batch_rows
    by_query = defaultdict(list)
    for item in sorted(items, key=lambda item: model.get_sort_key(item.clips[0])):
        for start in range(0, len(item.repeats), max_size):
            by_query[item.source].append(item._replace(repeats=item.repeats[start:][:max_size]))

    def fits_batch(batch: list[WorkItem[Model]]) -> bool:
        return sum(len(item.repeats) for item in batch) <= max_size

    return [
        GenerationTask(session.store, model, session.seed_query(query), batch)
        for query, query_items in by_query.items()
        for batch in iter_batches(query_items, fits_batch)
    ]
