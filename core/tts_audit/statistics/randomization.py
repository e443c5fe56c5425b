"""One-sided tests of "members score no higher", which follow the split's randomization.

Labels are exchangeable within a speaker. A speaker who is in one group only is one unit.
"""

import math

import numpy as np
from scipy.special import bdtrc, gammaln, ndtr, ndtri
from scipy.stats import hypergeom, rankdata

from tts_audit.api.attack import Floats
from tts_audit.statistics.labeled_scores import ALPHA, LabeledScores
from tts_audit.statistics.speakers import SpeakerTable

SHIFT_WEIGHT, TAIL_WEIGHT, SPEAKER_WEIGHT = 0.7, 0.2, 0.1
"""The fractions of alpha for a leak in all members, in a few recordings, and in one speaker."""
TAIL_NONMEMBER_COUNTS = (5, 10, 25, 100)
"""Each tail is sized to contain this many non-members under the null hypothesis."""
MAX_TAIL_FRACTION = 0.25
MIN_EXCEEDANCES = 20
"""The expected number of permutations beyond the critical value, which sets their count."""
PERMUTATION_BLOCK_SIZE = 2**20


def compute_leak_p_value(sample: LabeledScores, alpha: float) -> float:
    """Return the weighted Bonferroni combination of the shift, tail and speaker tests.

    `alpha` is the level that the result will be compared with. It sets the permutation count.
    """
    units = sample.merge_units()
    return min(
        compute_shift_p_value(units, SHIFT_WEIGHT * alpha) / SHIFT_WEIGHT,
        compute_tail_p_value(units, TAIL_WEIGHT * alpha) / TAIL_WEIGHT,
        compute_speaker_p_value(units) / SPEAKER_WEIGHT,
        1.0,
    )


def compute_shift_p_value(sample: LabeledScores, alpha: float) -> float:
    """Return the p-value of the sum of the members' normal scores (van der Waerden's test)."""
    table = SpeakerTable(sample)
    quantiles = ndtri(rankdata(sample.scores) / (len(sample.scores) + 1))
    residuals = table.compute_residuals(quantiles)
    speaker_variances = np.bincount(table.index, residuals**2) / np.maximum(table.sizes - 1, 1)
    variance = table.label_variances @ speaker_variances
    within_p = None
    if variance > 1e-12:
        within_p = ndtr(-residuals[sample.member].sum() / math.sqrt(variance))
    p_value = _combine_with_between_test(within_p, table, quantiles, alpha, sample.seed)
    # With very few rows, the normal approximation goes below the smallest exact p-value.
    min_p_value = _compute_min_within_p_values(table).prod() * _compute_min_between_p_value(table)
    return float(max(p_value, min_p_value))


def compute_tail_p_value(sample: LabeledScores, alpha: float) -> float:
    """Return the corrected p-value of the number of members among the highest scores."""
    table, descending = SpeakerTable(sample), np.sort(sample.scores)[::-1]
    sizes = [round(count / (~sample.member).mean()) for count in TAIL_NONMEMBER_COUNTS]
    sizes = [size for size in sizes if size <= MAX_TAIL_FRACTION * len(descending)]
    p_values = []
    for size in sizes:
        is_in_tail = sample.scores > descending[size]
        shared_rows = np.flatnonzero(is_in_tail & table.is_shared[table.index])
        within_p = None
        if len(shared_rows):
            # A binomial tail bounds that of a sum of hypergeometric counts (Hoeffding).
            probability = table.member_fractions[table.index[shared_rows]].mean()
            within_p = bdtrc(sample.member[shared_rows].sum() - 1, len(shared_rows), probability)
        values, tail_alpha = is_in_tail.astype(float), alpha / len(sizes)
        p_value = _combine_with_between_test(within_p, table, values, tail_alpha, sample.seed)
        p_values.append(p_value * len(sizes))
    return min(p_values, default=1.0)


def compute_speaker_p_value(sample: LabeledScores) -> float:
    """Return the smallest corrected p-value of one speaker's members against its non-members.

    For a speaker with m members, Fisher's exact test counts the members among its m top scores.
    """
    table = SpeakerTable(sample)
    is_testable = _compute_min_within_p_values(table) <= ALPHA
    if len(table.sizes) < 2 or not is_testable.any():
        return 1.0
    # Sorted by speaker, then by descending score. A tie puts the non-member first.
    order = np.lexsort((sample.member, -sample.scores, table.index))
    speakers = table.index[order]
    positions = np.arange(len(order)) - (table.sizes.cumsum() - table.sizes)[speakers]
    is_top_member = sample.member[order] & (positions < table.member_counts[speakers])
    observed = np.bincount(speakers, is_top_member)[is_testable]
    sizes, member_counts = table.sizes[is_testable], table.member_counts[is_testable]
    p_values = hypergeom.sf(observed - 1, sizes, member_counts, member_counts)
    return float(min(p_values.min() * len(p_values), 1.0))


def _combine_with_between_test(
    within_p: float | None, table: SpeakerTable, values: Floats, alpha: float, seed: int
) -> float:
    """Return `within_p` combined with the test of the row `values` between speakers.

    The z-scores are weighted by their information in a random-intercept model. The test between
    speakers is left out if it has too few of them to be significant.
    """
    if _compute_min_between_p_value(table) > ALPHA:
        return 1.0 if within_p is None else float(within_p)
    between_p, between_information = _test_between_speakers(table, values, alpha, seed)
    within_variance = _compute_within_variance(table, values)
    if within_p is None or within_variance < 1e-12:
        return between_p
    coefficients = np.sqrt([table.label_variances.sum() / within_variance, between_information])
    z_scores = -ndtri(np.clip([within_p, between_p], 1e-300, 0.99))
    return float(ndtr(-(coefficients @ z_scores) / np.linalg.norm(coefficients)))


def _test_between_speakers(
    table: SpeakerTable, values: Floats, alpha: float, seed: int
) -> tuple[float, float]:
    """Return the p-value and information of speakers' mean `values` against their member fractions.

    Each speaker is weighted by the inverse variance of its mean.
    """
    means = table.compute_means(values)
    if np.ptp(means) < 1e-9:
        return 1.0, 0.0
    sampling_variances = _compute_within_variance(table, values) / table.sizes
    speaker_variance = max(means.var(ddof=1) - sampling_variances.mean(), 0)
    precisions = 1 / (speaker_variance + sampling_variances)
    responses, labels = (
        np.sqrt(precisions) * (column - np.average(column, weights=precisions))
        for column in (means, table.member_fractions)
    )
    observed = responses @ labels
    rng, block_rows = np.random.default_rng(seed), max(PERMUTATION_BLOCK_SIZE // len(means), 1)
    max_count, count, exceedances = math.ceil(MIN_EXCEEDANCES / alpha), 0, 0
    # Sequential stopping (Besag and Clifford): a large p-value needs few permutations.
    while count < max_count and exceedances < 2 * MIN_EXCEEDANCES:
        block = np.tile(responses, (min(block_rows, count + 200, max_count - count), 1))
        exceedances += int((rng.permuted(block, axis=1) @ labels >= observed - 1e-9).sum())
        count += len(block)
    p_value = max((exceedances + 1) / (count + 1), _compute_min_between_p_value(table))
    return p_value, float(labels @ labels)


def _compute_within_variance(table: SpeakerTable, values: Floats) -> float:
    residuals = table.compute_residuals(values)
    return float(residuals @ residuals / max(len(values) - len(table.sizes), 1))


def _compute_min_within_p_values(table: SpeakerTable) -> Floats:
    """Return, for each speaker, 1 over the number of arrangements of its labels."""
    log_counts = gammaln(table.member_counts + 1) + gammaln(table.nonmember_counts + 1)
    return np.exp(log_counts - gammaln(table.sizes + 1))


def _compute_min_between_p_value(table: SpeakerTable) -> float:
    """Return 1 over the number of ways to choose the speakers who are in one group only."""
    _, class_sizes = np.unique(2 * (table.member_counts > 0) + table.is_shared, return_counts=True)
    return math.exp(gammaln(class_sizes + 1).sum() - gammaln(len(table.sizes) + 1))
