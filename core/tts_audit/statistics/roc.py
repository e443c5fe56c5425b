"""The AUC and the TPR, with confidence intervals.

Each interval is the hull of two. A speaker bootstrap accounts for the correlation of a speaker's
rows, but has zero width if the groups separate fully. An analytic interval for independent units
never has zero width.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from tts_audit.api.attack import Floats
from tts_audit.statistics.figures import Curve, Interval
from tts_audit.statistics.labeled_scores import ALPHA, LabeledScores
from tts_audit.statistics.tpr_bounds import TprEstimator

CURVE_FPRS = np.unique([*np.geomspace(1e-3, 1, 37).round(5), *np.linspace(0.1, 0.9, 9).round(5)])


class Roc:
    """The ROC curve of `sample`, with TPR intervals at `fprs` from `resamples` resamples."""

    def __init__(
        self, sample: LabeledScores, fprs: Sequence[float] = (), resamples: int = 1000
    ) -> None:
        self.sample, self.fprs, self.resamples = sample, list(fprs), resamples
        order = np.argsort(-sample.scores, kind="stable")
        members, nonmembers = order[sample.member[order]], order[~sample.member[order]]
        self._member_clusters = sample.clusters[members]
        self._nonmember_clusters = sample.clusters[nonmembers]
        member_keys, nonmember_keys = -sample.scores[members], -sample.scores[nonmembers]
        self._nonmembers_above = np.searchsorted(nonmember_keys, member_keys, "left")
        self._nonmembers_at_or_above = np.searchsorted(nonmember_keys, member_keys, "right")
        # Ties go against the attack: a member is detected only strictly above the threshold.
        self._members_above = np.append(np.searchsorted(member_keys, nonmember_keys), len(members))
        self.auc = float(self.compute_statistics(np.ones((1, sample.clusters.max() + 1)))[0, 0])

    def compute_tpr(self, fpr: float | Floats) -> Floats:
        """Return the TPR at the lowest threshold that at most `fpr` of the non-members exceed."""
        return self._tpr_estimator.compute_tpr(fpr)

    def compute_auc_interval(self, alpha: float = ALPHA) -> Interval:
        """Return the confidence interval of the AUC, at the two-sided `alpha`."""
        replicates = self._replicates[:, 0]
        half_width = self._compute_half_width(replicates, alpha)
        analytic_interval = compute_auc_score_interval(
            self.auc, *self.sample.effective_sizes, alpha
        )
        return compute_interval_hull(
            compute_percentile_interval(replicates, alpha),
            analytic_interval,
            [self.auc - half_width, self.auc + half_width],
        )

    def has_higher_auc(self, other: "Roc") -> bool:
        """Return whether the AUC is significantly above that of `other`, for the same rows."""
        differences = self._replicates[:, 0] - other._replicates[:, 0]
        return self.auc - other.auc > self._compute_half_width(differences, ALPHA)

    def compute_tpr_interval(self, fpr: float, alpha: float = ALPHA) -> Interval:
        """Return the confidence interval of the TPR at `fpr`, at the two-sided `alpha`.

        `fpr` must be in `self.fprs`.
        """
        replicates = self._replicates[:, 1 + self.fprs.index(fpr)]
        lower = self._tpr_estimator.compute_lower_bound(fpr, alpha / 2)
        upper = self._tpr_estimator.compute_upper_bound(fpr, alpha / 2)
        return compute_interval_hull(
            compute_percentile_interval(replicates, alpha), [lower, upper], [self.compute_tpr(fpr)]
        )

    def compute_curve(self, alpha: float = ALPHA) -> Curve:
        """Return the TPR and its interval at `alpha`, for the `CURVE_FPRS` that are measurable."""
        fprs = [
            fpr
            for fpr in CURVE_FPRS.tolist()
            if fpr * len(self._nonmember_clusters) >= 1 or fpr >= 0.01
        ]
        low, high = (
            np.array([self.compute_tpr_interval(fpr, alpha) for fpr in fprs]).round(5).T.tolist()
        )
        tpr = self.compute_tpr(np.array(fprs)).round(5).tolist()
        return {"fpr": fprs, "tpr": tpr, "low": low, "high": high}

    def _compute_half_width(self, replicates: Floats, alpha: float) -> float:
        group_clusters = self._member_clusters, self._nonmember_clusters
        cluster_count = min(len(np.unique(clusters)) for clusters in group_clusters)
        return compute_t_half_width(replicates, cluster_count, alpha)

    @cached_property
    def _tpr_estimator(self) -> TprEstimator:
        return TprEstimator(self.sample)

    @cached_property
    def _replicates(self) -> Floats:
        return np.vstack(
            [
                self.compute_statistics(sample_weight)
                for sample_weight in self.sample.iter_resamples(self.resamples)
            ]
        )

    def compute_statistics(self, sample_weight: Floats) -> Floats:
        """Return the AUC, then the TPR at each of `self.fprs`, for each resample.

        `sample_weight` has the shape `[resamples, clusters]`.
        """
        member_counts = sample_weight.take(self._member_clusters, 1)
        true_positives = _compute_cumulative_sums(member_counts)
        false_positives = _compute_cumulative_sums(sample_weight.take(self._nonmember_clusters, 1))
        outranking = false_positives.take(self._nonmembers_above, 1)
        outranking += false_positives.take(self._nonmembers_at_or_above, 1)
        discordant_pairs = np.einsum("ij,ij->i", member_counts, outranking, dtype=np.float64) / 2
        auc = 1 - discordant_pairs / true_positives[:, -1] / false_positives[:, -1]
        fprs = np.array(self.fprs)
        threshold_indices = [
            row[1:].searchsorted(_floor_counts(fprs, row[-1]), "right") for row in false_positives
        ]
        detected = np.take_along_axis(
            true_positives, self._members_above[np.array(threshold_indices)], 1
        )
        return np.column_stack([auc, detected / true_positives[:, -1:]])


def compute_t_half_width(replicates: Floats, cluster_count: int, alpha: float) -> float:
    """Return the half-width of a two-sided t interval at `alpha`, from bootstrap `replicates`.

    A percentile interval alone is too narrow if `cluster_count` is small. It counts as at least 2.
    """
    cluster_count = max(cluster_count, 2)
    standard_error = replicates.std() * np.sqrt(cluster_count / (cluster_count - 1))
    return float(stdtrit(cluster_count - 1, 1 - alpha / 2) * standard_error)


def _floor_counts(fractions: Floats, total: np.floating) -> Floats:
    return np.floor(fractions * float(total) + 1e-9).astype(total.dtype)


def _compute_cumulative_sums(sample_weight: Floats) -> Floats:
    """Return the cumulative sums of each row of `sample_weight`, after a leading zero."""
    sums = np.zeros((len(sample_weight), sample_weight.shape[1] + 1), sample_weight.dtype)
    np.cumsum(sample_weight, 1, out=sums[:, 1:])
    return sums


def compute_auc_score_interval(
    auc: float, member_count: int, nonmember_count: int, alpha: float
) -> Interval:
    """Return Newcombe's score interval for `auc` at `alpha`, with the Hanley-McNeil variance."""
    true_aucs = np.linspace(0, 1, 10_001)
    covariance_term = ((member_count + nonmember_count) / 2 - 1) * (
        (1 - true_aucs) / (2 - true_aucs) + true_aucs / (1 + true_aucs)
    )
    standard_errors = np.sqrt(
        true_aucs * (1 - true_aucs) * (1 + covariance_term) / (member_count * nonmember_count)
    )
    accepted = true_aucs[np.abs(true_aucs - auc) <= ndtri(1 - alpha / 2) * standard_errors + 1e-4]
    return [accepted[0], accepted[-1]]


def compute_percentile_interval(replicates: Floats, alpha: float) -> Interval:
    """Return the percentile interval of bootstrap `replicates`, at the two-sided `alpha`."""
    return np.quantile(replicates, [alpha / 2, 1 - alpha / 2]).tolist()


def compute_interval_hull(*intervals: Sequence) -> Interval:
    """Return the smallest interval that contains all `intervals`, clipped to [0, 1]."""
    limits = [float(limit) for interval in intervals for limit in interval]
    return [max(min(limits), 0.0), min(max(limits), 1.0)]
