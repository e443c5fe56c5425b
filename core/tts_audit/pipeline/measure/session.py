"""The state of one run: its store, its executor, its models and their cache keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import methodcaller

from tts_audit.api.attack import Query, View
from tts_audit.api.backend import Backend, Generation
from tts_audit.api.clips import Clip
from tts_audit.api.component import Component
from tts_audit.api.executor import Runner
from tts_audit.api.hashing import compute_digest
from tts_audit.api.validity import ValidityIssue
from tts_audit.data.groups import ClipGroups
from tts_audit.pipeline.measure.generation_cache import load_generation
from tts_audit.pipeline.measure.models import Model, SeededQuery
from tts_audit.pipeline.plan.roles import Role
from tts_audit.pipeline.work_items import WorkItem
from tts_audit.runtime.store import Store
from tts_audit.training.finetune_jobs import get_training_settings


@dataclass(eq=False)
class Session:
    """What the stages of one run share."""

    store: Store
    runner: Runner
    seed: int
    groups: ClipGroups
    models: dict[Role, Model] = field(default_factory=dict)
    """Set by `prepare_models`."""
    preflighted: set[str] = field(default_factory=set)
    """The `instance_key` of each service whose preflight has run."""
    drift_issues: dict[Backend, ValidityIssue] = field(default_factory=dict)
    """For each service whose model changed while it was queried."""
    get_fingerprint: Callable[[Component], str] = field(
        default_factory=lambda: cache(methodcaller("fingerprint"))
    )
    """Hashes each component once, since that may download and read its weights."""

    def __post_init__(self) -> None:
        self.seed_query = cache(self._seed_query)
        """Returns a query with the seeds of this run."""
        self._get_key_prefix = cache(self._compute_key_prefix)

    def resolve(self, item: WorkItem[Role]) -> WorkItem[Model]:
        """Return `item` with the model that fills its role."""
        return WorkItem(self.models[item.model], item.source, item.clips, item.repeats)

    def load_generation(self, role: Role, query: Query, clip: Clip, repeat: int = 0) -> Generation:
        """Return the cached generation number `repeat` of `role` for `query` on `clip`."""
        key = self.get_generation_key(self.resolve(WorkItem(role, query, (clip,))), repeat)
        return load_generation(self.store, key)

    def get_generation_key(self, item: WorkItem[Model], repeat: int = 0) -> str:
        """Return the store's key for generation number `repeat` of the generation `item`."""
        return item.model.get_generation_key(self.seed_query(item.source), item.clips[0], repeat)

    def get_measurement_key(self, item: WorkItem[Model]) -> str:
        """Return the store's key for the similarity or the loss that `item` requests."""
        prefix = self._get_key_prefix(item.model, item.source)
        return compute_digest(prefix, [clip.key for clip in item.clips])

    @cached_property
    def _pairing_digest(self) -> str:
        return compute_digest(self.groups.pairing)

    def _seed_query(self, query: Query) -> SeededQuery:
        pairing = [self._pairing_digest] if query.needs_other else []
        return SeededQuery(query, compute_digest(self.get_fingerprint(query), self.seed, *pairing))

    def _compute_key_prefix(self, model: Model, source: Component | View) -> str:
        if isinstance(source, View):
            return compute_digest(
                model.cache_key,
                self.seed_query(source.query).key,
                self.get_fingerprint(source.extractor),
                source.aligner and self.get_fingerprint(source.aligner),
            )
        # A loss does not depend on serving defenses, since whoever has the weights bypasses them.
        settings = get_training_settings(model.backend)
        return compute_digest(model.version.key, settings, self.get_fingerprint(source), self.seed)
