"""The AUC, TPR and accuracy that the results report for a labeled sample."""

import numpy as np
from scipy.special import betaincinv

from tts_audit.api.attack import Floats
from tts_audit.statistics.figures import Interval, Rates
from tts_audit.statistics.labeled_scores import ALPHA, MIN_SPEAKER_COUNT, BoolArray, LabeledScores
from tts_audit.statistics.roc import Roc, compute_interval_hull, compute_percentile_interval
from tts_audit.statistics.speakers import SpeakerTable, compute_imbalance_margin

LOW_FPR = 0.01


def compute_rates(
    sample: LabeledScores, roc: Roc | None = None, resamples: int = 1000, alpha: float = ALPHA
) -> Rates:
    """Return the pooled AUC and TPR of `sample`, with intervals at the error rate `alpha`."""
    if roc is None and sample.has_both_groups:
        roc = Roc(sample, [LOW_FPR], resamples)
    auc_interval, tpr_interval = _compute_intervals(roc, alpha) if roc else (None, None)
    return {
        "members": int(sample.member.sum()),
        "nonmembers": int((~sample.member).sum()),
        "resampled": "speakers" if sample.is_clustered_by_speaker else "recordings",
        "auc": roc.auc if roc else None,
        "auc_interval": auc_interval,
        "tpr_at_1pct_fpr": float(roc.compute_tpr(LOW_FPR)) if roc else None,
        "tpr_at_1pct_fpr_interval": tpr_interval,
    }


def _compute_intervals(roc: Roc, alpha: float) -> tuple[Interval, Interval]:
    """Return the intervals of the AUC and the TPR.

    Resampling misses the variance of a few speakers who are in one group only. The effect of
    their imbalance margin is then added in quadrature.
    """
    sample = roc.sample
    intervals = np.array(
        [roc.compute_auc_interval(alpha), roc.compute_tpr_interval(LOW_FPR, alpha)]
    )
    table = SpeakerTable(sample)
    one_group_counts = (table.member_counts == 0).sum(), (table.nonmember_counts == 0).sum()
    if not sample.is_speaker_level and any(
        0 < count < MIN_SPEAKER_COUNT for count in one_group_counts
    ):
        margin = compute_imbalance_margin(sample, alpha / 2)
        shifted = [Roc(sample.shift_members(offset)) for offset in (-margin, 0, margin)]
        metrics = np.array(
            [[shifted_roc.auc, shifted_roc.compute_tpr(LOW_FPR)] for shifted_roc in shifted]
        ).T
        estimates = metrics[:, 1:2]
        half_widths = np.hypot(intervals - estimates, metrics[:, ::2] - estimates)
        intervals = np.clip(estimates + [-1, 1] * half_widths, 0, 1)
    return intervals[0].tolist(), intervals[1].tolist()


def find_best_threshold(scores: Floats, member: BoolArray) -> tuple[float, float]:
    """Return the threshold on `scores` with the best balanced accuracy, and that accuracy."""
    values, index = np.unique(scores, return_inverse=True)
    fnr, tnr = (
        np.bincount(index, mask).cumsum() / max(mask.sum(), 1) for mask in (member, ~member)
    )
    accuracy = (1 - fnr + tnr) / 2
    best_index = int(accuracy.argmax())
    return float(values[best_index : best_index + 2].mean()), float(accuracy[best_index])


def compute_held_out_accuracy(
    sample: LabeledScores, alpha: float = ALPHA
) -> tuple[float, Interval]:
    """Return the cross-validated balanced accuracy of `sample`, and its interval at `alpha`.

    Each fold is classified with the best threshold of the other folds.
    """
    from sklearn.model_selection import PredefinedSplit

    is_correct = np.zeros(len(sample.scores))
    for train_rows, test_rows in PredefinedSplit(sample.assign_folds()).split():
        threshold = np.inf
        if len(train_rows):
            threshold, _ = find_best_threshold(sample.scores[train_rows], sample.member[train_rows])
        is_correct[test_rows] = (sample.scores[test_rows] > threshold) == sample.member[test_rows]

    masks = (sample.member, ~sample.member)
    correct_counts = np.stack(
        [np.bincount(sample.clusters, is_correct * mask) for mask in masks], 1
    )
    row_counts = np.stack([np.bincount(sample.clusters, mask) for mask in masks], 1)
    accuracy = float((correct_counts.sum(0) / row_counts.sum(0)).mean())
    replicates = [
        (sample_weight @ correct_counts / (sample_weight @ row_counts)).mean(1)
        for sample_weight in sample.iter_resamples(1000)
    ]
    bootstrap_interval = compute_percentile_interval(np.concatenate(replicates), alpha)
    trial_count = 4 / sum(1 / count for count in sample.effective_sizes)
    exact_interval = clopper_pearson(accuracy * trial_count, trial_count, alpha)
    return accuracy, compute_interval_hull(bootstrap_interval, exact_interval)


def clopper_pearson(success_count: float, trial_count: float, alpha: float) -> Interval:
    """Return the exact two-sided binomial interval at `alpha`. Both counts are rounded."""
    successes = round(success_count)
    failures = round(trial_count) - successes
    lower = betaincinv(successes, failures + 1, alpha / 2) if successes else 0.0
    upper = betaincinv(successes + 1, failures, 1 - alpha / 2) if failures else 1.0
    return [float(lower), float(upper)]
