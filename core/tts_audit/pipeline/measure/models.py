"""A model with its cache keys, and a query with its seeds. Tasks carry both to workers."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tts_audit.api.attack import Query, Question
from tts_audit.api.backend import Backend, Prompt
from tts_audit.api.clips import Clip
from tts_audit.api.defense import ServingDefense
from tts_audit.api.errors import Unusable
from tts_audit.api.hashing import compute_digest, derive_seed


@dataclass(frozen=True)
class SeededQuery:
    """A query, with a key that covers its options and the run's seed."""

    query: Query
    key: str

    def build_question(self, clip: Clip) -> Question:
        rng = np.random.default_rng(derive_seed(self.key, clip.key))
        return self.query.ask(clip.record, clip.record.audio(), rng)

    def derive_seed(self, clip: Clip, repeat: int) -> int:
        """Return a generation's seed. All models get the same, so only their weights differ."""
        return derive_seed(self.key, clip.key, repeat)


class ModelVersion(NamedTuple):
    """One of the models that have had a fingerprint. Only an opaque backend has several."""

    fingerprint: str
    number: int = 0
    replaces_cache: bool = False
    """Whether generations were cached under another version, and could not be reused."""
    min_loss_mtime: float = 0.0
    """Losses that were cached before this time are not tied to the model, and are recomputed."""

    @property
    def key(self) -> str:
        return compute_digest(self.fingerprint, self.number) if self.number else self.fingerprint


@dataclass(frozen=True, eq=False)
class Model:
    """The backend that fills a `Role`."""

    name: str
    backend: Backend
    instance_key: str
    """The key of the loaded backend in the model cache, and of its preflight."""
    version: ModelVersion
    defenses: tuple[ServingDefense, ...]
    cache_key: str
    """The prefix of its generations' keys. It covers `version` and `defenses`."""

    def build_prompt(self, query: SeededQuery, clip: Clip) -> Prompt:
        """Return the prompt that the backend gets for `clip`. May raise `Unusable`."""
        prompt = query.build_question(clip).prompt
        for index, defense in enumerate(self.defenses):
            rng = np.random.default_rng(derive_seed(query.key, clip.key, "defense", index))
            prompt = defense.alter(prompt, rng)
        if self.backend.accepts != "reference":
            return prompt.restrict_to(self.backend.accepts)
        violation = self.backend.limits.find_violation(prompt.reference.seconds, "")
        if self.defenses and violation:
            raise Unusable(f"the defended reference is {violation}")
        return prompt

    def get_sort_key(self, clip: Clip) -> tuple[float, str]:
        """Return the position of `clip` in the order of queries.

        Local weights batch best by length. A service gets a random order, since it may drift.
        """
        text, uses_reference = clip.record.text or "", self.backend.accepts == "reference"
        if self.backend.remote:
            return 0, compute_digest(clip.key if uses_reference else text)
        return clip.stats.seconds if uses_reference else len(text), text

    def get_generation_key(self, query: SeededQuery, clip: Clip, repeat: int) -> str:
        if self.backend.ignores_seeds and self.backend.accepts != "reference":
            with suppress(Unusable):  # Clips with the same text share one generation.
                prompt = self.build_prompt(query, clip)
                return compute_digest(self.cache_key, prompt.text, prompt.language)
        return compute_digest(self.cache_key, query.key, clip.key, repeat)
