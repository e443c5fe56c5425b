"""Sends cached queries again, and compares the fresh generations with the cached ones."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tts_audit import Audio, AuditError, iter_batches
from tts_audit.data import compute_audio_stats
from tts_audit.pipeline import (
    CachedItems,
    Model,
    Session,
    WorkItem,
    find_pending_items,
    generate_pending,
    load_generation,
)
from tts_audit.runtime import Store
from tts_audit_checks.drift.permutation_test import has_drifted

DETERMINISTIC_CANARY_COUNT, NONDETERMINISTIC_CANARY_COUNT = 6, 12
"""The number of queries to replay for a model that repeats itself, and for one that does not."""
MAX_REPLAY_BATCH = 256
"""The maximum number of replayed generations in memory."""

Canary = WorkItem[Model]
Replayed = dict[tuple, Audio | None]
"""The generation of each replayed query, or None where it failed."""


class Replayer:
    """Replays the queries of one backend. It shares a first sample between cached versions."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._replayed: Replayed = {}

    def has_changed(self, cache: CachedItems) -> bool:
        """Return whether the model is shown to differ from the one that generated `cache`."""
        canaries = _select_canaries(cache, DETERMINISTIC_CANARY_COUNT)
        if not (second := self._generate(canaries)):
            raise _build_no_response_error(canaries[0].model)
        if all(audio.equals(self._load_cached(canary)) for canary, audio in second.items()):
            return False
        third = self._generate(canaries)
        if all(audio.equals(second[canary]) for canary, audio in third.items() if canary in second):
            return True  # It repeats itself, but not its cache.

        candidates = [*canaries, *_select_canaries(cache, NONDETERMINISTIC_CANARY_COUNT)]
        all_canaries = list(dict.fromkeys(candidates))[:NONDETERMINISTIC_CANARY_COUNT]
        second |= self._generate(all_canaries[len(canaries) :])
        third |= self._generate(all_canaries[len(canaries) :])
        triples = [
            [*map(_compute_features, (self._load_cached(canary), second[canary], third[canary]))]
            for canary in all_canaries
            if canary in second and canary in third
        ]
        return has_drifted(np.array(triples))

    def reproduces_exactly(self, cache: CachedItems, count: int) -> bool:
        """Return whether the model reproduces `count` generations of `cache`, up to rounding.

        A small sample comes first, so that a changed model costs few queries.
        """
        sample = _select_canaries(cache, DETERMINISTIC_CANARY_COUNT)
        self._replayed = self._replay_missing(sample)
        if not any(self._replayed[_get_query_key(canary)] for canary in sample):
            raise _build_no_response_error(sample[0].model)
        if not self._matches_cache(sample, self._replayed):
            return False
        if count <= DETERMINISTIC_CANARY_COUNT:
            return True
        items = [item for group in cache for item in group]
        canaries = items if count >= len(items) else _select_canaries(cache, count)
        batches = iter_batches(canaries, lambda batch: len(batch) <= MAX_REPLAY_BATCH)
        return all(self._matches_cache(batch, self._replay_missing(batch)) for batch in batches)

    def _replay_missing(self, canaries: Sequence[Canary]) -> Replayed:
        """Return the generations replayed so far, with those of `canaries` added."""
        missing = [canary for canary in canaries if _get_query_key(canary) not in self._replayed]
        generations = self._generate(missing)
        return self._replayed | {_get_query_key(c): generations.get(c) for c in missing}

    def _matches_cache(self, canaries: Sequence[Canary], replayed: Replayed) -> bool:
        pairs = ((replayed[_get_query_key(canary)], canary) for canary in canaries)
        return all(audio and audio.equals(self._load_cached(canary)) for audio, canary in pairs)

    def _load_cached(self, canary: Canary) -> Audio:
        generation = load_generation(self._session.store, self._session.get_generation_key(canary))
        assert isinstance(generation, Audio)
        return generation

    def _generate(self, canaries: Sequence[Canary]) -> dict[Canary, Audio]:
        """Return a fresh generation for each of `canaries` that succeeds, from a scratch store."""
        store = Store(Path(tempfile.mkdtemp(dir=self._session.store.scratch)))
        session = replace(self._session, store=store)
        for model in dict.fromkeys(canary.model for canary in canaries):
            items = [canary for canary in canaries if canary.model is model]
            generate_pending(session, find_pending_items(session, items), len(items), "Replaying")
        generations = {c: load_generation(store, session.get_generation_key(c)) for c in canaries}
        return {canary: audio for canary, audio in generations.items() if isinstance(audio, Audio)}


def _get_query_key(canary: Canary) -> tuple:
    """Return a key for the query of `canary`, whichever version it was cached under."""
    return canary.model.name, canary.source, canary.clips[0].key


def _build_no_response_error(model: Model) -> AuditError:
    return AuditError(
        f"The {model.name} gives no answer, so it can't be shown to be the model whose "
        "generations are cached. Check that it is up, then run the audit again.",
        code="no_response",
    )


def _select_canaries(cache: CachedItems, count: int) -> list[Canary]:
    """Return about `count` items, evenly spaced in each group. A change may affect one part."""
    fractions = np.linspace(0, 1, max(count // len(cache), 2))
    items = (group[round(fraction * (len(group) - 1))] for group in cache for fraction in fractions)
    return list(dict.fromkeys(items))


def _compute_features(audio: Audio) -> list[float]:
    stats = compute_audio_stats(audio)
    durations = np.log([stats.seconds, stats.speech_duration]).repeat(8)
    return [*stats.profile, *stats.spectral_fingerprint[::4], *durations]
