"""Generates speech outside an audit, with the same cache, executors and resuming."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from tts_audit.api.backend import Generation
from tts_audit.api.errors import AuditError, InputError, group_errors
from tts_audit.api.records import Record
from tts_audit.api.registry import create
from tts_audit.config.attack import Attack
from tts_audit.data.corpus_scan import scan_corpus
from tts_audit.data.groups import ClipGroups, assign_paired_records
from tts_audit.pipeline.finetune import prepare_models
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.measure.stage import run_work_items
from tts_audit.pipeline.plan.roles import Role
from tts_audit.pipeline.work_items import WorkItem
from tts_audit.results.output_directory import lock_output_directory
from tts_audit.runtime.model_cache import model_cache_scope
from tts_audit.runtime.progress import show_progress
from tts_audit.runtime.random_state import preserve_random_state


@preserve_random_state()
def generate(
    backend: object,
    corpus: object,
    output: str | PathLike[str],
    *,
    query: object = None,
    repeats: int = 1,
    seed: int = 0,
    language: str = "en",
    executor: object = "local",
    progress: bool = True,
) -> Iterator[tuple[Record, list[Generation]]]:
    """Query `backend` for each record of `corpus`, and return the records with their generations.

    `backend`, `corpus`, `query` and `executor` are given as in a config, and the default query is
    an attack's. The work is finished on return, and cached in the output directory `output`. Each
    record has `repeats` generations, or one if the backend ignores seeds. They load on demand.
    """
    role = Role("target", create("backend", backend))
    if not role.origin.can_synthesize:
        raise InputError("The backend gives only a loss. Give one that synthesizes.", "no_speech")
    resolved_query = create("query", query) if query else Attack.model_validate({}).query
    indices = range(role.use(repeats).repeat_count)
    with (
        lock_output_directory(Path(output).absolute()) as store,
        model_cache_scope(),
        show_progress(progress),
    ):
        scan = scan_corpus(create("corpus", corpus), language, store, "the corpus")
        untranscribed = (clip for clip in scan.clips if clip.record.text is None)
        errors = [*scan.problems, *(f"{c.location}: has no text; add it" for c in untranscribed)]
        if errors:
            raise InputError(group_errors(errors), "invalid_data")
        groups = ClipGroups({"corpus": scan.clips})
        if resolved_query.needs_other:
            assign_paired_records(groups, seed)
        items = [WorkItem(role, resolved_query, (clip,), indices) for clip in groups.all_clips]
        with create("executor", executor).start() as runner:
            session = Session(store, runner, seed, groups)
            prepare_models(session, items, [role.origin])
            run_work_items(session, items)
    if issue := session.drift_issues.get(role.origin):
        raise AuditError(issue.message, code=issue.code)
    return (
        (clip.record, [session.load_generation(role, resolved_query, clip, n) for n in indices])
        for clip in groups.all_clips
    )
