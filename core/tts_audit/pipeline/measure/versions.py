"""Distinguishes the models that a fingerprint can't: behind a URL, or inside a Python object.

Their generations are cached by version. A `CacheCheck` decides whether a version is reused.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tts_audit.api.backend import Backend
from tts_audit.api.registry import get_registry
from tts_audit.pipeline.checks import CacheCheck, CachedItems, create_checks
from tts_audit.pipeline.measure.generation_cache import has_audio
from tts_audit.pipeline.measure.models import Model, ModelVersion
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.work_items import WorkItem
from tts_audit.runtime.store import Store


def is_opaque(backend: Backend, is_audited: bool = True) -> bool:
    """Return whether `backend` may hold weights that its fingerprint does not cover.

    An installed, local backend with no hidden state names its weights by its options.
    """
    has_hidden_options = any(option.exclude for option in type(backend).model_fields.values())
    is_installed = type(backend) in get_registry().packages
    has_private_state = bool(backend.__pydantic_private__)
    has_hidden_state = has_hidden_options or has_private_state
    is_unhashed_target = is_audited and backend.has_unhashed_weights
    return backend.remote or not is_installed or has_hidden_state or is_unhashed_target


def select_version(
    session: Session,
    backend: Backend,
    list_items: Callable[[ModelVersion], list[WorkItem[Model]]],
    used_versions: Iterable[ModelVersion],
    is_gate: bool,
) -> ModelVersion:
    """Return the latest cached version that is tied to `backend`, or else a new version.

    `list_items` returns the run's generation items for a version of `backend`. `used_versions` are
    those of the run's other backends.
    """
    store, fingerprint = session.store, session.get_fingerprint(backend)
    # Equal generations do not imply equal losses, and a replay costs as much as the loss.
    min_loss_mtime = 0.0 if backend.has_declared_version else store.get_time()
    first = ModelVersion(fingerprint, min_loss_mtime=min_loss_mtime)
    used_numbers = [other.number for other in used_versions if other.fingerprint == fingerprint]
    count = _count_versions(store, fingerprint)
    versions = [first._replace(number=n) for n in reversed(range(count)) if n not in used_numbers]
    candidates = [version for version in versions if not store.get("mixed", version.key)]

    caches = {
        version: cached_items
        for version in candidates
        if (cached_items := _group_cached_items(session, list_items(version)))
    }
    for check in create_checks(CacheCheck) if caches else ():
        index = check.find_matching_cache(session, list(caches.values()), is_gate)
        if index is not None:
            return list(caches)[index]
    if backend.has_declared_version and candidates and not caches:
        return candidates[0]
    number = max([count, *(used + 1 for used in used_numbers)])
    return first._replace(number=number, replaces_cache=bool(caches))


def register_version(store: Store, version: ModelVersion) -> None:
    """Record that `version` is in use. Until then its number is free, so fine-tunes can resume."""
    if version.number >= _count_versions(store, version.fingerprint):
        store.put("versions", version.fingerprint, {"count": version.number + 1})


def check_for_drift(session: Session, items: Sequence[WorkItem[Model]]) -> None:
    """Record an issue if the service of the generation `items` has changed its model.

    Its version then has generations of two models, and is never used again.
    """
    model, cached_items = items[0].model, _group_cached_items(session, items)
    for check in create_checks(CacheCheck) if cached_items else ():
        if issue := check.detect_drift(session, cached_items):
            session.store.put("mixed", model.version.key, {"mixed": True})
            session.drift_issues[model.backend] = issue


def _count_versions(store: Store, fingerprint: str) -> int:
    return (store.get("versions", fingerprint) or {"count": 1})["count"]


def _group_cached_items(session: Session, items: Iterable[WorkItem[Model]]) -> CachedItems:
    group_names = {clip.key: name for clip, name in session.groups.group_by_clip.items()}
    groups = defaultdict(list)
    for item in items:
        if has_audio(session.store, session.get_generation_key(item)):
            groups[group_names[item.clips[0].key]].append(item._replace(repeats=range(1)))

    def get_sort_key(item: WorkItem[Model]) -> tuple:
        return session.seed_query(item.source).key, item.model.get_sort_key(item.clips[0])

    return [sorted(group, key=get_sort_key) for group in groups.values()]
