"""Runs the work items that the store lacks. One large model is in memory at a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tts_audit.api.attack import Query, View
from tts_audit.pipeline.measure.generation import find_pending_items, generate_pending
from tts_audit.pipeline.measure.losses import compute_losses
from tts_audit.pipeline.measure.models import Model
from tts_audit.pipeline.measure.positions import has_rounded_positions
from tts_audit.pipeline.measure.preflight import run_preflight
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.measure.similarity import compute_similarities
from tts_audit.pipeline.measure.versions import check_for_drift, register_version
from tts_audit.pipeline.plan.roles import Role
from tts_audit.pipeline.work_items import WorkItem, list_generation_items, merge_work_items


def run_work_items(session: Session, work_items: Iterable[WorkItem[Role]]) -> None:
    """Run those of `work_items` that are not cached, and cache their results."""
    items = [session.resolve(item) for item in work_items]
    explicit_generations = [item for item in items if isinstance(item.source, Query)]
    uncached = (
        item
        for item in items
        if not isinstance(item.source, Query) and not _is_cached(session, item)
    )
    # One model may fill two roles, whose measurements then have equal keys.
    measurements = merge_work_items(uncached, session.get_measurement_key)

    compute_losses(session, measurements)
    by_backend = defaultdict(list)
    for item in list_generation_items([*measurements, *explicit_generations]):
        by_backend[item.model.backend].append(item)
    # A service comes first, since its preflight may show that the rest is not worth doing.
    for backend in sorted(by_backend, key=lambda backend: not backend.remote):
        was_queried = _generate(session, by_backend[backend])
        if was_queried and backend.remote:
            backend_items = (item for item in items if item.model.backend == backend)
            check_for_drift(session, list_generation_items(backend_items))
    compute_similarities(session, measurements)


def _is_cached(session: Session, item: WorkItem[Model]) -> bool:
    """Return whether the store has a reusable measurement with all repeats of `item`."""
    key = session.get_measurement_key(item)
    entry = session.store.get("measurements", key)
    if not entry or not entry["final"] or has_rounded_positions(entry):
        return False
    if not isinstance(item.source, View):
        mtime = session.store.get_mtime("measurements", key) or 0.0
        if mtime < item.model.version.min_loss_mtime:
            return False
    return len(entry["failures"]) >= len(item.repeats)


def _generate(session: Session, items: Sequence[WorkItem[Model]]) -> bool:
    """Generate one backend's `items`, a stack of defenses at a time. Return whether any ran."""
    by_model = defaultdict(list)
    for item in items:
        by_model[item.model].append(item)
    was_queried = False
    for model, model_items in by_model.items():
        if pending := find_pending_items(session, model_items):
            if model.backend.remote:
                run_preflight(session, model_items)
            register_version(session.store, model.version)
            generate_pending(session, pending, len(model_items), "Generating")
            was_queried = True
    return was_queried
