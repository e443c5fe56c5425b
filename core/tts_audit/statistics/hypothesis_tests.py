"""Membership tests: conformal p-values, FDR control, and a permutation test of the whole set."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import false_discovery_control

from tts_audit.api.attack import Floats
from tts_audit.statistics.figures import SetTest
from tts_audit.statistics.labeled_scores import ALPHA, BoolArray, IndexArray, LabeledScores

MIN_NONMEMBER_COUNT = round(1 / ALPHA) - 1
"""With fewer non-members, no conformal p-value can reach `ALPHA`."""
PERMUTATION_COUNT = 9999
MAX_ROWS_FOR_ALL_PERMUTATIONS = 2000
"""A larger sample gets a tenth of the permutations."""
PERMUTATIONS_PER_BLOCK = 111


def is_significant(p_value: float) -> bool:
    """Return whether `p_value` is at most `ALPHA`, up to rounding."""
    return p_value <= ALPHA + 1e-12


def compute_conformal_p_values(scores: Floats, nonmember: BoolArray) -> Floats:
    """Return the p-value of each of `scores` from its rank among the `nonmember` rows.

    A non-member is ranked among the other non-members.
    """
    nonmember_scores = np.sort(scores[nonmember])
    exceedances = len(nonmember_scores) - np.searchsorted(nonmember_scores, scores)
    return (exceedances + ~nonmember) / (len(nonmember_scores) + ~nonmember)


def reject_fdr(p_values: Floats) -> BoolArray:
    """Return a mask of the `p_values` that Benjamini-Hochberg rejects at an FDR of `ALPHA`."""
    return false_discovery_control(p_values) <= ALPHA + 1e-12


def compute_speaker_means(sample: LabeledScores) -> tuple[LabeledScores, IndexArray]:
    """Return one row for each speaker of `sample`, and each original row's index in them."""
    names, index = np.unique(sample.speakers, return_inverse=True)
    means = np.bincount(index, sample.scores) / np.bincount(index)
    member = np.bincount(index, sample.member) > 0
    return replace(sample, scores=means, member=member, speakers=names), index


@dataclass(frozen=True)
class Design:
    """The rows that a set test compares, and whether speakers or recordings are exchangeable."""

    rows: BoolArray
    is_between_speakers: bool
    smallest_p: float


def select_design(sample: LabeledScores) -> Design:
    """Return the design of the set test for `sample`.

    It depends on the labels alone, so `check` can report the smallest p-value before any query.
    """
    is_member_speaker = np.isin(sample.speakers, sample.speakers[sample.member])
    is_shared = is_member_speaker & np.isin(sample.speakers, sample.speakers[~sample.member])
    within = Design(is_shared, False, _compute_min_p_value(sample.where(is_shared)))
    if is_member_speaker.all() and is_shared.any():
        return within
    is_compared = sample.member | ~is_member_speaker
    between = Design(
        is_compared, True, _compute_min_p_value(_pool_speaker_means(sample.where(is_compared)))
    )
    # The within-speaker design has the weakest assumptions, so prefer it if it can be significant.
    if is_significant(within.smallest_p) and is_shared[sample.member].all():
        return within
    return min(between, within, key=lambda design: design.smallest_p)


def run_set_test(sample: LabeledScores) -> SetTest:
    """Test whether the suspects of `sample` score higher than exchangeable non-members."""
    design = select_design(sample)
    units = sample.where(design.rows)
    if design.is_between_speakers:
        units = _pool_speaker_means(_equalize_cluster_sizes(units))
    test: SetTest = {
        "p_value": _compute_permutation_p_value(units),
        "smallest_p": design.smallest_p,
        "permuted": "speakers" if design.is_between_speakers else "recordings",
    }
    cohort = units.scores[~units.member]
    if design.is_between_speakers and len(cohort) > 1 and (cohort_std := cohort.std(ddof=1)):
        top_scores = units.scores[units.member].max(), cohort.max()
        test["margin"] = [float((top - cohort.mean()) / cohort_std) for top in top_scores]
    return test


def _pool_speaker_means(sample: LabeledScores) -> LabeledScores:
    """Return one row for each speaker, all in one stratum, so that labels move between speakers."""
    means, _ = compute_speaker_means(sample)
    return replace(means, speakers=np.zeros_like(means.speakers))


def _equalize_cluster_sizes(sample: LabeledScores) -> LabeledScores:
    """Return `sample` with each non-member speaker cut to the smallest suspect's row count.

    A mean of fewer rows is more often extreme, so no suspect may have fewer rows than the cohort.
    """
    counts = np.bincount(sample.speakers[sample.member])
    keep = sample.member.copy()
    for speaker in np.unique(sample.speakers[~sample.member]):
        keep[np.flatnonzero(sample.speakers == speaker)[: counts[counts > 0].min()]] = True
    return sample.where(keep)


def _split_by_speaker(sample: LabeledScores) -> list[LabeledScores]:
    return [sample.where(sample.speakers == speaker) for speaker in np.unique(sample.speakers)]


def _count_arrangements(strata: list[LabeledScores]) -> int:
    return math.prod(
        math.comb(len(stratum.member), int(stratum.member.sum())) for stratum in strata
    )


def _get_permutation_count(sample: LabeledScores) -> int:
    is_small = len(sample.scores) <= MAX_ROWS_FOR_ALL_PERMUTATIONS
    return PERMUTATION_COUNT if is_small else PERMUTATION_COUNT // 10


def _compute_min_p_value(sample: LabeledScores) -> float:
    return 1 / min(
        _count_arrangements(_split_by_speaker(sample)), _get_permutation_count(sample) + 1
    )


def _compute_permutation_p_value(sample: LabeledScores) -> float:
    """Return the p-value from permuting the labels of `sample` within each speaker.

    The statistic sums `p ** -0.5` over the suspects, so it detects one extreme row or many mild
    ones.
    """
    strata, rng = _split_by_speaker(sample), np.random.default_rng(sample.seed)
    permutation_count = _get_permutation_count(sample)
    is_exact = _count_arrangements(strata) <= permutation_count + 1
    observed, null_statistics = 0.0, np.zeros(1)
    for stratum in strata:
        rank_scores = (
            compute_conformal_p_values(stratum.scores, np.ones_like(stratum.member)) ** -0.5
        )
        member_count = int(stratum.member.sum())
        observed += rank_scores[stratum.member].sum()
        if is_exact:
            sums = [sum(subset) for subset in itertools.combinations(rank_scores, member_count)]
            null_statistics = np.add.outer(null_statistics, sums).ravel()
        else:
            blocks = (
                np.tile(rank_scores, (PERMUTATIONS_PER_BLOCK, 1))
                for _ in range(0, permutation_count, PERMUTATIONS_PER_BLOCK)
            )
            block_sums = [rng.permuted(block, axis=1)[:, :member_count].sum(1) for block in blocks]
            null_statistics = null_statistics + np.concatenate(block_sums)[:permutation_count]
    exceedances = int((null_statistics >= observed - 1e-9).sum())
    if is_exact:
        return exceedances / len(null_statistics)
    return (exceedances + 1) / (permutation_count + 1)


def compute_within_speaker_p_values(sample: LabeledScores) -> Floats:
    """Return each row's p-value against its speaker's non-members, or 1 if there are too few.

    One speaker seldom has enough non-members for a rank test. So each score is centered on its
    speaker's non-member mean, and the residuals of all speakers are ranked together.
    """
    is_nonmember = ~sample.member
    counts = np.bincount(sample.speakers, is_nonmember)[sample.speakers] - is_nonmember
    totals = np.bincount(sample.speakers, sample.scores * is_nonmember)[sample.speakers]
    has_baseline, p_values = counts >= 2, np.ones(len(counts))
    if not (has_baseline & is_nonmember).any():
        return p_values
    means = (totals - sample.scores * is_nonmember)[has_baseline] / counts[has_baseline]
    residuals = (sample.scores[has_baseline] - means) / np.sqrt(1 + 1 / counts[has_baseline])
    p_values[has_baseline] = compute_conformal_p_values(residuals, is_nonmember[has_baseline])
    for speaker in np.unique(sample.speakers[has_baseline]):
        rows = np.flatnonzero(has_baseline & (sample.speakers == speaker))
        if is_nonmember[rows].any():
            speaker_p_values = compute_conformal_p_values(sample.scores[rows], is_nonmember[rows])
            max_p_values = np.maximum(ALPHA, 1 / (counts[rows] + 1)) + 1e-12
            p_values[rows[speaker_p_values > max_p_values]] = 1
        else:
            p_values[rows] = 1
    return p_values


@dataclass(frozen=True)
class Findings:
    """The p-value and the flags of each row, and in a claim the test of the whole set."""

    p_values: Floats
    flagged: BoolArray
    recording: BoolArray
    """Flagged, and not explained by training on other clips of the speaker."""
    units: IndexArray
    """The index of each row's unit: its recording, or its speaker."""
    smallest_p: float
    set_test: SetTest | None
    is_set_significant: bool
    """In a claim: whether the set test is significant."""
    adjusted_p: float | None = None

    @property
    def count(self) -> int:
        """The number of flagged recordings or speakers."""
        return len(np.unique(self.units[self.flagged]))

    def clear_flags(self) -> "Findings":
        """Return these findings with no row flagged, and `is_set_significant` False."""
        no_flags = np.zeros_like(self.flagged)
        return replace(self, flagged=no_flags, recording=no_flags, is_set_significant=False)

    def confirmed_by(self, adjusted: "Findings", rows: BoolArray, is_per_row: bool) -> "Findings":
        """Return the findings that `adjusted`, the findings for the adjusted `rows`, confirm.

        With `is_per_row`, a row stays flagged only if `adjusted` flags it too.
        """
        is_confirmed = np.full(len(rows), not is_per_row)
        is_confirmed[rows] |= adjusted.flagged
        confirmed = replace(
            self, flagged=self.flagged & is_confirmed, recording=self.recording & is_confirmed
        )
        if adjusted.set_test is None:
            return confirmed
        confirmed = replace(confirmed, adjusted_p=adjusted.set_test["p_value"])
        return confirmed if adjusted.is_set_significant else confirmed.clear_flags()


def run_membership_test(sample: LabeledScores, is_claim: bool) -> Findings:
    """Return the p-value of each row of `sample`, and flag rows under FDR control.

    With `is_claim`, only the suspects are tested, and none is flagged unless the set test is
    significant.
    """
    units, index = sample, np.arange(len(sample.scores))
    if sample.is_speaker_level:
        units, index = compute_speaker_means(sample)
    is_tested = units.member if is_claim else np.ones_like(units.member)
    set_test = run_set_test(sample.merge_units()) if is_claim else None
    p_values = compute_conformal_p_values(units.scores, ~units.member)
    flagged, recording = np.zeros_like(is_tested), np.zeros_like(is_tested)
    is_set_significant = set_test is not None and is_significant(set_test["p_value"])
    if is_set_significant or not is_claim:
        flagged[is_tested] = reject_fdr(p_values[is_tested])
    if not sample.is_speaker_level and flagged.any():
        recording[is_tested] = (
            reject_fdr(compute_within_speaker_p_values(sample)[is_tested]) & flagged[is_tested]
        )
    min_p_value = 1 / (1 + int((~units.member).sum()))
    return Findings(
        p_values[index],
        flagged[index],
        recording[index],
        index,
        min_p_value,
        set_test,
        is_set_significant,
    )
