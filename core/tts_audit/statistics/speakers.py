"""Separates the effect of a speaker on the scores from the effect of membership."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from tts_audit.api.attack import Floats
from tts_audit.statistics.labeled_scores import BoolArray, LabeledScores


class SpeakerTable:
    """Row counts of a sample, by speaker."""

    def __init__(self, sample: LabeledScores) -> None:
        counts = np.bincount(sample.speakers)
        self.sizes = counts[counts > 0]
        self.index = (np.cumsum(counts > 0) - 1)[sample.speakers]
        self.member_counts = np.bincount(self.index, sample.member).astype(int)
        self.nonmember_counts = self.sizes - self.member_counts
        self.member_fractions = self.member_counts / self.sizes
        self.label_variances = self.nonmember_counts * self.member_fractions
        """The sum of squares of each speaker's labels about their mean."""
        self.is_shared = (self.member_counts > 0) & (self.nonmember_counts > 0)

    def compute_means(self, values: Floats) -> Floats:
        """Return each speaker's mean of the row `values`."""
        return np.bincount(self.index, values) / self.sizes

    def compute_residuals(self, values: Floats) -> Floats:
        """Return the row `values` minus their speaker's mean."""
        return values - self.compute_means(values)[self.index]


def find_shared_rows(sample: LabeledScores) -> BoolArray:
    """Return a mask of the rows whose speaker has both members and non-members."""
    table = SpeakerTable(sample)
    return table.is_shared[table.index]


def is_within_speaker_design(sample: LabeledScores) -> bool:
    """Return whether at least half of the members have non-members of their own speaker."""
    return bool(find_shared_rows(sample)[sample.member].mean() >= 0.5)


def remove_speaker_effects(sample: LabeledScores) -> LabeledScores:
    """Return the rows of the shared speakers, with a fitted offset per speaker subtracted.

    The least-squares fit also has one offset for membership, which stays in the scores.
    """
    shared = sample.where(find_shared_rows(sample))
    table = SpeakerTable(shared)
    member_offset = _fit_member_offset(shared, table)
    residuals = table.compute_residuals(shared.shift_members(-member_offset).scores)
    # Subtracting the mean of n rows shrinks their variance by (n - 1) / n.
    scales = np.sqrt(table.sizes / (table.sizes - 1))[table.index]
    return replace(shared, scores=scales * residuals + member_offset * shared.member)


def compute_nonmember_std(sample: LabeledScores) -> float:
    """Return the non-members' standard deviation, within speakers if any has two of them."""
    nonmembers = sample.where(~sample.member)
    table = SpeakerTable(nonmembers)
    degrees_of_freedom = len(nonmembers.scores) - len(table.sizes)
    if not degrees_of_freedom:
        return float(nonmembers.scores.std())
    residuals = table.compute_residuals(nonmembers.scores)
    return math.sqrt(residuals @ residuals / degrees_of_freedom)


def compute_imbalance_margin(sample: LabeledScores, alpha: float) -> float:
    """Return the score gap between the groups that speaker effects exceed with chance `alpha`.

    It is 0 if every speaker has the same weight in both groups. A speaker who is in one group
    only contributes as one unit, whatever the number of rows.
    """
    table = SpeakerTable(sample)
    if len(table.sizes) < 2:
        return 0.0
    member_proportions = table.member_counts / table.member_counts.sum()
    nonmember_proportions = table.nonmember_counts / table.nonmember_counts.sum()
    degrees_of_freedom, member_offset = len(table.sizes) - 1, 0.0
    if table.is_shared.any():
        member_offset = _fit_member_offset(sample, table)
    elif degrees_of_freedom > 1:
        means, is_trained = table.compute_means(sample.scores), table.member_counts > 0
        member_offset = means[is_trained].mean() - means[~is_trained].mean()
        degrees_of_freedom -= 1
    speaker_effects = table.compute_means(sample.shift_members(-member_offset).scores)
    speaker_std = speaker_effects.std(ddof=len(table.sizes) - degrees_of_freedom)
    standard_error = speaker_std * np.linalg.norm(member_proportions - nonmember_proportions)
    return float(stdtrit(degrees_of_freedom, 1 - alpha) * standard_error)


def _fit_member_offset(sample: LabeledScores, table: SpeakerTable) -> float:
    """Return the least-squares difference between members and non-members within speakers."""
    centered_labels = table.compute_residuals(sample.member.astype(float))
    return float(centered_labels @ sample.scores / (centered_labels @ centered_labels))
