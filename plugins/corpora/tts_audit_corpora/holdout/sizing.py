"""Finds the group sizes at which a model with no leak passes a gate."""

from bisect import bisect_left
from dataclasses import replace
from functools import cache

import numpy as np

from tts_audit import Floats
from tts_audit.decision import Limit, extrapolate_tpr, get_measured_fpr
from tts_audit.statistics import ALPHA, LabeledScores, TprEstimator

PASS_PROBABILITY = 0.99
"""The probability that one bound passes, which a split is sized for.

A gate needs several bounds, one for each attack and comparison.
"""
MIN_PASS_PROBABILITY = 0.97
"""The lowest such probability at which a gate counts as passable."""
SIMULATION_COUNT = 300
MAX_SIMULATED_MEMBERS = 5000
CANDIDATE_SIZES = np.unique((np.geomspace(10, 10**5, 150) / 5).round().astype(int) * 5).tolist()


@cache
def simulate_upper_bounds(
    member_count: int, nonmember_count: int, fpr: float, is_speaker_level: bool
) -> Floats:
    """Return the upper bounds on the TPR at `fpr` that random scores get."""
    member_count = min(member_count, max(MAX_SIMULATED_MEMBERS, nonmember_count))
    units = np.arange(member_count + nonmember_count)
    rng = np.random.default_rng(0)
    design = LabeledScores(np.zeros(len(units)), units < member_count, units, is_speaker_level)
    measured_fpr = get_measured_fpr(design, fpr)
    samples = (replace(design, scores=rng.random(len(units))) for _ in range(SIMULATION_COUNT))
    bounds = [TprEstimator(s).compute_upper_bound(measured_fpr, ALPHA) for s in samples]
    return extrapolate_tpr(np.array(bounds), measured_fpr, fpr)


def find_nonmember_count(
    limit: Limit, total_count: int, max_count: int, is_speaker_level: bool = False
) -> int | None:
    """Return how many of `total_count` units to hold out for `limit`, or None past `max_count`."""

    def is_enough(count: int) -> bool:
        bounds = simulate_upper_bounds(total_count - count, count, limit.at_fpr, is_speaker_level)
        return (bounds <= limit.max_tpr).mean() >= PASS_PROBABILITY

    sizes = [size for size in CANDIDATE_SIZES if size <= max_count]
    index = bisect_left(sizes, True, key=is_enough)
    return sizes[index] if index < len(sizes) else None
