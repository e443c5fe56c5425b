"""The difference between two runs' metrics, with a paired confidence interval.

Each run's metric uses its own rows and labels, and the speakers of both runs are resampled jointly.
Shared speakers therefore narrow the interval, and runs that share none are independent. Each bound
is the wider of the bootstrap's and that of Newcombe's square-and-add method, which combines the
runs' own intervals through their correlation and never has zero width.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import correlation
from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

from tts_audit import Floats
from tts_audit.results import ScoreLine
from tts_audit.statistics import (
    ALPHA,
    LOW_FPR,
    IndexArray,
    Interval,
    LabeledScores,
    Roc,
    encode_speakers,
)

Estimate = tuple[float, Interval]


class Difference(TypedDict):
    """The metric of run B minus that of run A."""

    difference: float
    interval: Interval


class PairedComparison:
    """One attack's score rows in runs `a` and `b`. Each needs members and non-members."""

    def __init__(
        self, a: Sequence[ScoreLine], b: Sequence[ScoreLine], resamples: int = 1000
    ) -> None:
        samples = [_to_labeled_scores(a), _to_labeled_scores(b)]
        self.is_clustered_by_speaker = all(sample.is_clustered_by_speaker for sample in samples)
        if not self.is_clustered_by_speaker:
            samples = [replace(sample, speakers=0 * sample.speakers) for sample in samples]
        self.rocs = [Roc(sample, [LOW_FPR], resamples) for sample in samples]
        unit_indices: dict[tuple[str, str], int] = {}
        unit_keys = (
            (row["speaker"], "" if self.is_clustered_by_speaker else row["id"]) for row in (*a, *b)
        )
        units = np.array([unit_indices.setdefault(key, len(unit_indices)) for key in unit_keys])
        self._replicates = _resample_jointly(self.rocs, units, resamples)
        self._min_cluster_count = min(
            len(np.unique(sample.clusters[sample.member == group]))
            for sample in samples
            for group in (True, False)
        )

    def compute_auc(self, alpha: float = ALPHA) -> Difference:
        """Return the difference in AUC, with a `1 - alpha` confidence interval."""
        a, b = ((roc.auc, roc.compute_auc_interval(alpha)) for roc in self.rocs)
        return self._compute_difference(a, b, self._replicates[:, 0], alpha)

    def compute_tpr(self, alpha: float = ALPHA) -> Difference:
        """Return the difference in TPR at 1% FPR, with a `1 - alpha` confidence interval."""
        a, b = (
            (float(roc.compute_tpr(LOW_FPR)), roc.compute_tpr_interval(LOW_FPR, alpha))
            for roc in self.rocs
        )
        return self._compute_difference(a, b, self._replicates[:, 1], alpha)

    def _compute_difference(
        self, a: Estimate, b: Estimate, replicates: Floats, alpha: float
    ) -> Difference:
        cluster_count = max(self._min_cluster_count, 2)
        std = np.diff(replicates).std() * math.sqrt(cluster_count / (cluster_count - 1))
        bootstrap_half_width = float(stdtrit(cluster_count - 1, 1 - alpha / 2) * std)
        # The correlation is undefined for a constant metric, as under perfect separation.
        rho = correlation(*replicates.T.tolist()) if np.ptp(replicates, 0).min() > 1e-9 else 0
        # Shrink a positive correlation, because rho = 1 would give a zero-width interval.
        rho = min(rho, rho * (1 - 1 / cluster_count))

        def compute_half_width(x: float, y: float) -> float:
            return max(math.sqrt(max(x**2 + y**2 - 2 * rho * x * y, 0)), bootstrap_half_width)

        (value_a, (low_a, high_a)), (value_b, (low_b, high_b)) = a, b
        difference = value_b - value_a
        low = difference - compute_half_width(value_b - low_b, high_a - value_a)
        high = difference + compute_half_width(high_b - value_b, value_a - low_a)
        return {"difference": difference, "interval": [max(low, -1.0), min(high, 1.0)]}


def _to_labeled_scores(rows: Sequence[ScoreLine]) -> LabeledScores:
    return LabeledScores(
        np.array([row["score"] for row in rows]),
        np.array([row["member"] == 1 for row in rows]),
        encode_speakers([row["speaker"] for row in rows]),
        is_speaker_level=rows[0]["level"] == "speaker",
    )


def _resample_jointly(rocs: list[Roc], units: IndexArray, resamples: int) -> Floats:
    """Return bootstrap replicates of shape `[resamples, (AUC, TPR), runs]`.

    `units` holds the resampling unit of each row of `rocs`. A unit has the same sample weight in
    both runs.
    """
    member = np.concatenate([roc.sample.member for roc in rocs])
    pooled = LabeledScores(np.zeros(len(units)), member, units, is_speaker_level=True)
    units_by_run = np.split(units, [len(rocs[0].sample.member)])
    # For each run, the column of the pooled sample weights that belongs to each of its clusters.
    columns = []
    for roc, run_units in zip(rocs, units_by_run, strict=True):
        _, first_row_indices = np.unique(roc.sample.clusters, return_index=True)
        columns.append(run_units[first_row_indices])
    blocks = []
    with np.errstate(invalid="ignore"):
        for sample_weight in pooled.iter_resamples(resamples):
            statistics_by_run = [
                roc.compute_statistics(sample_weight[:, run_columns])
                for roc, run_columns in zip(rocs, columns, strict=True)
            ]
            blocks.append(np.dstack(statistics_by_run))
    replicates = np.vstack(blocks)
    # If the runs have different units, a resample can leave one run with an empty class.
    return replicates[np.isfinite(replicates).all((1, 2))]
