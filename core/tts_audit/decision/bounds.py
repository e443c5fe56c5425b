"""Bounds the worst-case TPR of an attack."""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from tts_audit.decision.inputs import Coverage
from tts_audit.decision.outputs import TprBounds
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.speakers import (
    compute_imbalance_margin,
    is_within_speaker_design,
    remove_speaker_effects,
)
from tts_audit.statistics.tpr_bounds import TprEstimator

FPR_MULTIPLES = (1, 3, 10)
"""An attacker can flag a random 1/k of the rows above the threshold for k times the FPR. So a few
extreme non-members can't hide a leak."""
MAX_FPR = 0.5
MIN_FALSE_POSITIVE_SPEAKERS = 8
"""The speaker level is measured at an FPR that this many non-member speakers exceed."""


def bound_tpr(
    sample: LabeledScores, coverage: Coverage, fpr: float, lower_alpha: float, upper_alpha: float
) -> TprBounds:
    """Return the highest TPR at `fpr` over the comparisons that the design allows.

    `lower_alpha` and `upper_alpha` are the one-sided error rates of the two bounds.
    """
    measured_fpr = get_measured_fpr(sample, fpr)
    comparisons = select_comparisons(sample)
    # Untrained speakers' rows can't clear a model in a within-speaker design, but can fail it.
    pooled = [sample] if len(comparisons[0].scores) < len(sample.scores) else []
    lower = _compute_max_lower_bound([*comparisons, *pooled], measured_fpr, lower_alpha)
    estimate, upper = _compute_max_upper_bound(comparisons, measured_fpr, upper_alpha)
    estimate, upper = max(estimate, lower), max(upper, lower)
    unscored_members = _count_excess_failures(sample, coverage, upper_alpha)
    unscored_fraction = unscored_members / (sample.member.sum() + coverage.lost_members)
    # A withheld row is a non-member in effect, so `measured_fpr` of them are detected too.
    withheld_tpr = coverage.withheld_fraction * min(measured_fpr, upper)
    upper = min((upper - withheld_tpr) / (1 - coverage.withheld_fraction), 1)
    estimate, lower, upper = extrapolate_tpr(np.array([estimate, lower, upper]), measured_fpr, fpr)
    upper += unscored_fraction * (1 - upper)
    return TprBounds(float(estimate), float(lower), float(upper), measured_fpr, unscored_members)


def get_measured_fpr(sample: LabeledScores, fpr: float) -> float:
    """Return `fpr` or, at the speaker level, the higher FPR that the sample's size resolves."""
    if not sample.is_speaker_level:
        return fpr
    return max(fpr, min(MIN_FALSE_POSITIVE_SPEAKERS / sample.effective_sizes[1], MAX_FPR))


def extrapolate_tpr(tprs: np.ndarray, from_fpr: float, to_fpr: float) -> np.ndarray:
    """Move `tprs` along the ROC curves of two normal distributions with equal variance."""
    return ndtr(ndtri(tprs) - ndtri(from_fpr) + ndtri(to_fpr))


def select_comparisons(sample: LabeledScores) -> list[LabeledScores]:
    """Return the samples whose TPR counts. The choice depends on the labels alone.

    In a within-speaker design they are the trained speakers' scores, with and without each
    speaker's offset. Otherwise all rows are compared, and speakers count as units.
    """
    if not is_within_speaker_design(sample):
        return [sample]
    trained = sample.where(np.isin(sample.speakers, sample.speakers[sample.member]))
    if trained.count_speakers(True) == 1:
        return [trained]
    calibrated = remove_speaker_effects(trained)
    return [trained, replace(calibrated, speakers=np.zeros_like(calibrated.speakers))]


def _compute_max_lower_bound(comparisons: list[LabeledScores], fpr: float, alpha: float) -> float:
    """Return the highest lower bound over `comparisons`, which share `alpha`."""
    lower, alpha = 0.0, alpha / len(comparisons)
    for sample in comparisons:
        estimator = TprEstimator(sample.shift_members(-_get_margin(sample, alpha)))
        for multiple in _get_multiples(fpr):
            lower = (
                estimator.compute_lower_bound(multiple * fpr, alpha, minimum=multiple * lower)
                / multiple
            )
    return lower


def _compute_max_upper_bound(
    comparisons: list[LabeledScores], fpr: float, alpha: float
) -> tuple[float, float]:
    """Return the highest estimate and the highest upper bound over `comparisons`."""
    estimate = upper = 0.0
    for sample in comparisons:
        observed = TprEstimator(sample)
        shifted = TprEstimator(sample.shift_members(_get_margin(sample, alpha)))
        for multiple in _get_multiples(fpr):
            estimate = max(estimate, float(observed.compute_tpr(multiple * fpr)) / multiple)
            upper = (
                shifted.compute_upper_bound(multiple * fpr, alpha, minimum=multiple * upper)
                / multiple
            )
    return estimate, upper


def _get_multiples(fpr: float) -> list[int]:
    return [multiple for multiple in FPR_MULTIPLES if multiple == 1 or multiple * fpr <= MAX_FPR]


def _get_margin(sample: LabeledScores, alpha: float) -> float:
    """Return the imbalance margin at `alpha`. It is 0 where the units are already speakers."""
    return 0.0 if sample.is_speaker_level else compute_imbalance_margin(sample, alpha)


def _count_excess_failures(sample: LabeledScores, coverage: Coverage, alpha: float) -> float:
    """Return the lost members beyond a lower bound on the non-members' failure rate."""
    lost_nonmembers = coverage.lost_nonmembers
    failure_rate = (
        betaincinv(lost_nonmembers, (~sample.member).sum() + 1, alpha) if lost_nonmembers else 0.0
    )
    listed_members = sample.member.sum() + coverage.lost_members
    return float(max(coverage.lost_members - failure_rate * listed_members, 0))
