"""Checks one attack against one limit: a gate's, or that of "no leak found"."""

import math
from functools import partial

import numpy as np
from scipy.special import ndtri

from tts_audit.decision.bounds import bound_tpr, select_comparisons
from tts_audit.decision.inputs import AttackEvidence, Limit
from tts_audit.decision.leak import LeakTest
from tts_audit.decision.outputs import CheckReason, LimitCheck
from tts_audit.statistics.labeled_scores import MIN_SPEAKER_COUNT, LabeledScores
from tts_audit.statistics.randomization import compute_speaker_p_value
from tts_audit.statistics.speakers import compute_nonmember_std, is_within_speaker_design

MIN_SPEAKER_LEVEL_SIZE = 15
"""The speakers that each group needs, unless fewer resolve the limit's FPR."""
TAIL_SIZE = 20
"""The highest non-members that the exponential tail is fitted on."""
MAX_OUTLIER_ALPHA, RUNNER_UP_ALPHA = 0.025, 0.002
"""The outlier test's highest level for the top member, and its level for the second and third."""


def check_limit(
    attack: AttackEvidence,
    test: LeakTest | None,
    limit: Limit,
    fail_alpha: float,
    pass_alpha: float,
) -> LimitCheck:
    """Return the status under the first rule that applies. `test` is None with no scores."""
    sample, adjusted = attack.sample, attack.adjusted
    if test is None:
        return LimitCheck(attack, "inconclusive", "invalid", issues=attack.issues)
    if is_skipped(sample, limit):
        return LimitCheck(attack, "skipped", "too_few_speakers")

    compute_bounds = partial(
        bound_tpr,
        coverage=attack.coverage,
        fpr=limit.at_fpr,
        lower_alpha=fail_alpha,
        upper_alpha=pass_alpha,
    )
    bounds = compute_bounds(sample)
    adjusted_bounds = compute_bounds(adjusted.sample) if adjusted else bounds
    make_check = partial(LimitCheck, attack, bounds=bounds)

    violation: CheckReason | None = None
    if min(bounds.lower, adjusted_bounds.lower) > limit.max_tpr:
        violation = "over_limit"
    elif test.findings.count:
        violation = "flagged_rows"
    elif _has_exposed_speaker(sample, limit, fail_alpha):
        violation = "speaker_stands_out"

    if violation and test.is_leak:
        return make_check("fail", violation)
    if test.issues:
        return make_check("inconclusive", "invalid", issues=test.issues)
    if violation or bounds.lower > limit.max_tpr:
        return make_check("inconclusive", "not_confirmed")
    if lacks_comparable_speakers(sample):
        return make_check("inconclusive", "too_few_speakers")
    if bounds.upper > limit.max_tpr:
        return make_check("inconclusive", "spans_limit")
    if adjusted and adjusted.control_failed and adjusted_bounds.upper > limit.max_tpr:
        return make_check("inconclusive", "not_confirmed")
    # A record-level limit above the default accepts that some recordings are fully exposed.
    if sample.is_speaker_level or limit.max_tpr <= Limit.max_tpr:
        comparisons = select_comparisons(sample)
        if comparisons[0].effective_sizes[1] * bounds.measured_fpr < 1:
            return make_check("inconclusive", "too_few_nonmembers")
        if any(map(_has_outlying_member, comparisons)):
            return make_check("inconclusive", "outlying_members")
    return make_check("pass", "under_limit")


def is_skipped(sample: LabeledScores, limit: Limit) -> bool:
    """Return whether `sample` is a speaker level that is too small to be checked."""
    return sample.is_speaker_level and is_speaker_level_too_small(sample.effective_sizes, limit)


def is_speaker_level_too_small(group_sizes: tuple[int, int], limit: Limit) -> bool:
    """Return whether a speaker level with these counts of speakers is skipped."""
    return min(group_sizes) < min(MIN_SPEAKER_LEVEL_SIZE, 1 / limit.at_fpr - 1e-9)


def lacks_comparable_speakers(sample: LabeledScores) -> bool:
    """Return whether the record level compares different speakers, and too few of them."""
    if sample.is_speaker_level or is_within_speaker_design(sample):
        return False
    return min(sample.count_speakers(True), sample.count_speakers(False)) < MIN_SPEAKER_COUNT


def _has_exposed_speaker(sample: LabeledScores, limit: Limit, alpha: float) -> bool:
    """Return whether one speaker's members outscore its non-members by more than any limit allows.

    The allowed mean shift is that of a normal model with a TPR of 50%, or `max_tpr` if that is
    higher.
    """
    mean_shift = ndtri(max(limit.max_tpr, 0.5)) - ndtri(limit.at_fpr)
    shifted = sample.shift_members(-mean_shift * compute_nonmember_std(sample))
    return compute_speaker_p_value(shifted.merge_units()) <= alpha


def _has_outlying_member(sample: LabeledScores) -> bool:
    """Return whether the top members lie beyond what an exponential non-member tail explains.

    Ranks alone can't show that a few recordings are memorized, unless there are very many rows.
    Several members need a smaller distance than one, since they seldom lie so far out together.
    """
    member_count, nonmember_count = sample.effective_sizes
    member_scores = np.sort(sample.scores[sample.member])[::-1]
    nonmember_scores = np.sort(sample.scores[~sample.member])
    rows_per_unit = len(nonmember_scores) / nonmember_count
    tail_size = max(round(min(TAIL_SIZE, nonmember_count / 2) * rows_per_unit), 1)
    tail = nonmember_scores[-tail_size - 1 :]
    scale = (tail - tail[0]).sum() / tail_size

    top_scores = member_scores[:: round(len(member_scores) / member_count)]
    alphas = min(MAX_OUTLIER_ALPHA, 1 / (nonmember_count + 1)), RUNNER_UP_ALPHA, RUNNER_UP_ALPHA
    for rank, (score, alpha) in enumerate(zip(top_scores, alphas, strict=False), 1):
        # The count of members above any threshold past the top non-member is geometric.
        odds = alpha ** (-1 / rank) - 1
        if score > tail[-1] + scale * math.log1p(odds * member_count / nonmember_count):
            return True
    return False
