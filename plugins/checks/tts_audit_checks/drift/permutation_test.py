"""Tests whether a nondeterministic model has changed."""

import numpy as np

from tts_audit import Floats

DRIFT_ALPHA = 0.005
PERMUTATION_COUNT = 1999


def has_drifted(triples: Floats) -> bool:
    """Return whether the cached generations in `triples` differ from the fresh ones.

    `triples` is `[prompts, 3, features]`: a cached generation, then two fresh ones. Under the null
    hypothesis the three are exchangeable. One statistic detects a shift that the prompts share,
    and the other detects cached generations that lie apart in any direction.
    """
    deviations = triples - triples.mean(1, keepdims=True)
    deviations /= deviations.std((0, 1)) + 1e-9
    deviations /= np.linalg.norm(deviations, axis=(1, 2), keepdims=True) + 1e-9
    indices = np.random.default_rng(0).integers(3, size=(PERMUTATION_COUNT + 1, len(triples)))
    indices[0] = 0  # The observed assignment.
    cached = deviations[np.arange(len(triples)), indices]
    statistics = np.square(cached.sum(1)).sum(1), np.square(cached).sum((1, 2))
    return any((values >= values[0] - 1e-9).mean() <= DRIFT_ALPHA for values in statistics)
