"""Chooses the units that `tts-audit holdout` holds out, and the gate that they can pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tts_audit import InputError
from tts_audit.decision import (
    MIN_SPEAKER_LEVEL_SIZE,
    Limit,
    is_speaker_level_too_small,
    lacks_comparable_speakers,
    select_comparisons,
)
from tts_audit.statistics import BoolArray, LabeledScores, encode_speakers
from tts_audit_corpora.holdout.sizing import (
    MIN_PASS_PROBABILITY,
    PASS_PROBABILITY,
    find_nonmember_count,
    simulate_upper_bounds,
)

MIN_UNIT_COUNT = 4
MIN_HELD_OUT_COUNT = 2
SHORT_LIST_FRACTION = 0.2
"""The fraction that is held out of a list that is too short for the requested gate."""
MAX_SPEAKER_FRACTION = 0.2
"""By default, the largest fraction of the speakers that is held out whole."""


@dataclass(frozen=True)
class HoldoutSplit:
    is_held_out: BoolArray
    """One flag for each unit."""
    whole_speaker_count: int
    gate: Limit | None
    """The requested gate if a model with no leak passes it, or else the strictest that it does."""


def sample_holdout(
    speakers: Sequence[str | None],
    gate: Limit,
    seed: int,
    unit_count: int | None = None,
    speaker_count: int | None = None,
) -> HoldoutSplit:
    """Hold out `speaker_count` speakers whole, and `unit_count` units of the other speakers.

    `speakers` has the speaker of each unit. A count of None is chosen to suit `gate`.
    """
    speaker_codes = encode_speakers(speakers)
    rng = np.random.default_rng(seed)
    total_speaker_count = len(np.unique(speaker_codes))
    if speaker_count is None:
        speaker_count = 0 if unit_count else _choose_speaker_count(gate, total_speaker_count)
    if 2 * speaker_count > total_speaker_count:
        raise InputError(
            f"--speakers: at most half of the {total_speaker_count} speakers can be held out, and "
            "every row must name its speaker; lower it",
            "too_few_speakers",
        )
    speaker_ranks = rng.permutation(total_speaker_count)[speaker_codes]
    is_held_out = speaker_ranks < speaker_count

    # Systematic sampling in speaker order gives each speaker its proportional count.
    order = np.lexsort((rng.random(len(speaker_codes)), speaker_ranks))
    candidates = order[~is_held_out[order]]
    if len(candidates) < MIN_UNIT_COUNT or 2 * (unit_count or 0) > len(candidates):
        raise InputError(
            f"The list has {len(candidates)} distinct recordings to draw from. It takes at least "
            f"{MIN_UNIT_COUNT}, and at most half of them can be held out.",
            "too_few_clips",
        )
    unit_count = (
        unit_count
        or find_nonmember_count(gate, len(candidates), len(candidates) // 2)
        or max(math.ceil(SHORT_LIST_FRACTION * len(candidates)), MIN_HELD_OUT_COUNT)
    )
    positions = (rng.random() + np.arange(unit_count)) * len(candidates) / unit_count
    is_held_out[candidates[positions.astype(int)]] = True

    design = LabeledScores(np.zeros(len(speaker_codes)), ~is_held_out, speaker_codes)
    speaker_sizes = total_speaker_count - speaker_count, speaker_count
    return HoldoutSplit(is_held_out, speaker_count, _find_gate(design, speaker_sizes, gate))


def _choose_speaker_count(gate: Limit, total_speaker_count: int) -> int:
    """Return enough speakers to pass the gate's speaker level, or 0 if that takes too many."""
    max_count = int(MAX_SPEAKER_FRACTION * total_speaker_count)
    if max_count < MIN_SPEAKER_LEVEL_SIZE:
        return 0
    count = find_nonmember_count(gate, total_speaker_count, max_count, is_speaker_level=True)
    return max(count, MIN_SPEAKER_LEVEL_SIZE) if count else 0


def _find_gate(
    design: LabeledScores, speaker_sizes: tuple[int, int], requested: Limit
) -> Limit | None:
    """Return `requested` if a model with no leak passes it, or else the strictest gate it does."""
    if lacks_comparable_speakers(design):
        return None
    member_count, nonmember_count = select_comparisons(design)[0].effective_sizes

    def estimate_max_tpr(fpr: float, pass_probability: float) -> float:
        levels = [simulate_upper_bounds(member_count, nonmember_count, fpr, False)]
        if not is_speaker_level_too_small(speaker_sizes, Limit(at_fpr=fpr)):
            levels.append(simulate_upper_bounds(*speaker_sizes, fpr, True))
        return float(np.quantile(levels, pass_probability, axis=1).max())

    if estimate_max_tpr(requested.at_fpr, MIN_PASS_PROBABILITY) <= requested.max_tpr:
        return requested
    fpr = max(requested.at_fpr, math.ceil(100 / nonmember_count) / 100)
    max_tpr = math.ceil(100 * estimate_max_tpr(fpr, PASS_PROBABILITY)) / 100
    return Limit(max(max_tpr, requested.max_tpr), fpr) if max_tpr < 1 else None
