"""Confidence bounds on the TPR at a fixed FPR, for independent units.

A binomial number of non-members lies above the true threshold, which puts it between two order
statistics. Each bound is a quantile of the Clopper-Pearson distributions at those thresholds,
mixed by their binomial probabilities.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc
from scipy.stats import binom

from tts_audit.api.attack import Floats
from tts_audit.statistics.labeled_scores import LabeledScores

EPSILON = 1e-12
SURVIVAL_GRID = np.geomspace(1, 1e-7, 60)
"""Survival probabilities at which the FPR of the highest non-member is evaluated."""


class TprEstimator:
    """Estimates the TPR of a sample. A member must score strictly above the threshold."""

    def __init__(self, sample: LabeledScores) -> None:
        self.member_count, self.nonmember_count = sample.effective_sizes
        member_scores = np.sort(sample.scores[sample.member])
        thresholds = np.sort(sample.scores[~sample.member])[::-1]
        missed = np.searchsorted(member_scores, thresholds, "right")
        self._tprs = np.append(len(member_scores) - missed, len(member_scores)) / len(member_scores)

    def compute_tpr(self, fpr: float | Floats) -> Floats:
        """Return the TPR at the lowest threshold that at most `fpr` of the non-members exceed."""
        allowed = np.floor(np.clip(fpr, 0, 1) * (len(self._tprs) - 1) + 1e-9).astype(int)
        return self._tprs[allowed]

    def compute_upper_bound(self, fpr: float, alpha: float, minimum: float = 0) -> float:
        """Return the bound that the true TPR exceeds with probability `alpha`, or `minimum`."""
        counts, probabilities = _get_false_positive_distribution(self.nonmember_count, fpr)
        detected = self.member_count * self.compute_tpr(counts / self.nonmember_count)
        missed = np.maximum(self.member_count - detected, EPSILON)
        return _find_quantile(
            lambda tpr: probabilities @ betainc(detected + 1, missed, tpr), 1 - alpha, minimum
        )

    def compute_lower_bound(self, fpr: float, alpha: float, minimum: float = 0) -> float:
        """Return the bound that the true TPR is under with probability `alpha`, or `minimum`.

        If the true threshold lies above every non-member, an attack reaches `fpr` by flagging a
        random part of the rows above the highest one. Its TPR is scaled down by that part.
        """
        counts, probabilities = _get_false_positive_distribution(self.nonmember_count, fpr)
        scales = np.ones(len(counts))
        if counts[0] == 0:
            top_fprs = 1 - (1 - fpr) * SURVIVAL_GRID[1:] ** (1 / self.nonmember_count)
            scales = np.concatenate([fpr / top_fprs, scales[1:]])
            probabilities = np.concatenate(
                [-np.diff(SURVIVAL_GRID) * probabilities[0], probabilities[1:]]
            )
            counts = np.concatenate([np.zeros(len(top_fprs)), counts[1:]])
        detected = self.member_count * self.compute_tpr((counts - 1) / self.nonmember_count)
        shapes = np.maximum(detected, EPSILON), self.member_count - detected + 1
        return _find_quantile(
            lambda tpr: probabilities @ betainc(*shapes, np.minimum(tpr / scales, 1)),
            alpha,
            minimum,
        )


@lru_cache(256)
def _get_false_positive_distribution(nonmember_count: int, fpr: float) -> tuple[Floats, Floats]:
    """Return the plausible counts of non-members above the threshold, and their probabilities."""
    lowest, highest = binom.interval(1 - 1e-7, nonmember_count, fpr)
    counts = np.arange(lowest, highest + 1)
    return counts, binom.pmf(counts, nonmember_count, fpr)


def _find_quantile(cdf: Callable[[float], float], probability: float, minimum: float) -> float:
    """Return the rate in [`minimum`, 1] at which `cdf` reaches `probability`."""
    if minimum >= 1 or cdf(max(minimum, EPSILON)) >= probability:
        return minimum
    if cdf(1 - EPSILON) < probability:
        return 1.0
    return float(brentq(lambda rate: cdf(rate) - probability, minimum, 1, xtol=1e-5))
