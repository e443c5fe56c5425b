"""Ties cached generations to a model by replaying their queries.

A cache is reused only if the model reproduces it exactly, or if the user has declared
`model_version` and a replay does not contradict that.
"""

import math
from collections.abc import Sequence

from tts_audit import AuditError, Backend, CacheCheck, ValidityIssue
from tts_audit.pipeline import CachedItems, Session
from tts_audit_checks.drift.replay import Replayer

REPLAY_FRACTION = 0.03
"""The fraction of the cached clips that an audit without a gate replays."""
MAX_BUDGET_FRACTION = 0.9
"""The fraction of a run's queries that replays may use, so that a capped audit still advances."""
MODEL_CHANGED = (
    "The {name}'s generations changed during the run: it does not repeat those that it gave first. "
    "Check its quota and that nobody switched its model, then run the audit again."
)


class ReplayCheck(CacheCheck):
    """Sends some cached queries again, and compares the generations."""

    def find_matching_cache(
        self, session: Session, caches: Sequence[CachedItems], is_gate: bool
    ) -> int | None:
        replayer = Replayer(session)
        for index, cache in enumerate(caches):
            backend = cache[0][0].model.backend
            if backend.has_declared_version:
                is_match = not replayer.has_changed(cache)
            else:
                replay_count = _count_replays(backend, sum(map(len, cache)), is_gate)
                is_match = replayer.reproduces_exactly(cache, replay_count)
            if is_match:
                return index
        return None

    def detect_drift(self, session: Session, cache: CachedItems) -> ValidityIssue | None:
        if not Replayer(session).has_changed(cache):
            return None
        message = MODEL_CHANGED.format(name=cache[0][0].model.name)
        return ValidityIssue("model_changed", "both", message)


def _count_replays(backend: Backend, cached_count: int, is_gate: bool) -> int:
    """Return how many of `cached_count` clips to replay. A gate replays all of them."""
    if not is_gate:
        return math.ceil(REPLAY_FRACTION * cached_count)
    if cached_count > MAX_BUDGET_FRACTION * backend.query_budget:
        raise AuditError(
            f"A gate replays all {cached_count:,} cached clips before it reuses them, and a run "
            f"stops at {backend.query_budget:,.0f} queries. Raise `max_queries`, or set "
            "`model_version`, which starts a cache that needs no full replay.",
            code="replay_over_budget",
        )
    return cached_count
