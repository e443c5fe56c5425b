"""Fills each role with a model: a backend as it is given, or a fine-tune."""

from collections.abc import Iterable, Sequence
from functools import partial

from tts_audit.api.attack import View
from tts_audit.api.backend import Backend
from tts_audit.api.hashing import compute_digest
from tts_audit.pipeline.measure.models import Model, ModelVersion
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.measure.versions import is_opaque, select_version
from tts_audit.pipeline.plan.roles import Role, list_finetunes
from tts_audit.pipeline.state import Checkpoints
from tts_audit.pipeline.work_items import WorkItem, list_generation_items
from tts_audit.training.finetune_jobs import FinetuneSpec, run_finetunes


def prepare_models(
    session: Session,
    items: Sequence[WorkItem[Role]],
    audited: Sequence[Backend],
    is_gate: bool = False,
) -> Checkpoints:
    """Run the fine-tunes that `items` need, and set `session.models` for their roles.

    `audited` are the backends that a verdict is about.
    """
    roles = list(dict.fromkeys(item.model for item in items))
    _fetch_components(session, items, roles)
    given = list(dict.fromkeys(role.source for role in roles if isinstance(role.source, Backend)))
    build_model = partial(_build_model, session, given)

    def list_items(backend: Backend, version: ModelVersion) -> list[WorkItem[Model]]:
        models = {r: build_model(r, backend, version) for r in roles if r.source == backend}
        own_items = list_generation_items(item for item in items if item.model in models)
        return [WorkItem(models[item.model], *item[1:]) for item in own_items]

    versions: dict[Backend, ModelVersion] = {}
    for backend in given:
        if not is_opaque(backend, backend in audited):
            continue
        list_own_items = partial(list_items, backend)
        version = select_version(session, backend, list_own_items, versions.values(), is_gate)
        versions[backend] = version

    def get_version(backend: Backend) -> ModelVersion:
        return versions.get(backend) or ModelVersion(session.get_fingerprint(backend))

    checkpoints = run_finetunes(
        list_finetunes(roles),
        session.store,
        session.seed,
        session.runner,
        lambda backend: get_version(backend).key,
    )
    for role in roles:
        source = role.source
        backend = checkpoints[source].backend if isinstance(source, FinetuneSpec) else source
        session.models[role] = build_model(role, backend, get_version(backend))
    return checkpoints


def _fetch_components(
    session: Session, items: Iterable[WorkItem[Role]], roles: Iterable[Role]
) -> None:
    """Compute fingerprints, so that a download that fails does so before hours of training."""
    for source in dict.fromkeys(item.source for item in items):
        if isinstance(source, View):
            session.get_fingerprint(source.query)
            session.get_fingerprint(source.extractor)
    for role in roles:
        for defense in role.defenses:
            session.get_fingerprint(defense)


def _build_model(
    session: Session, given: list[Backend], role: Role, backend: Backend, version: ModelVersion
) -> Model:
    # Two of the `given` backends can have one fingerprint, and need different model-cache keys.
    preceding = given[: given.index(backend)] if backend in given else []
    index = sum(session.get_fingerprint(other) == version.fingerprint for other in preceding)
    instance_key = compute_digest(version.fingerprint, index) if index else version.fingerprint
    defense_hashes = [session.get_fingerprint(defense) for defense in role.defenses]
    cache_key = compute_digest(version.key, defense_hashes)
    return Model(role.name, backend, instance_key, version, role.defenses, cache_key)
