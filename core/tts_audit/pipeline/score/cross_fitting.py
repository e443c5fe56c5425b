"""Calls a scorer so that no row's score depends on the row's own label."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tts_audit.api.attack import Rows, RowSpeakers, Scores
from tts_audit.statistics.labeled_scores import BoolArray, IndexArray, LabeledScores
from tts_audit.statistics.speakers import SpeakerTable

MIN_SPEAKER_ROWS = 10
"""With fewer, a speaker's offset can't be told from a few memorized recordings."""


def assign_unlabeled_folds(sample: LabeledScores) -> IndexArray:
    """Return a fold for each row of `sample`, without reading `sample.member`.

    The first row is a stratum of its own. That fixes which rows get `extra_repeats`, so changing
    it would change published scores and invalidate cached generations.
    """
    strata = np.arange(len(sample.member)) == 0
    return replace(sample, member=strata).assign_speaker_folds()


def assign_cross_fitting_folds(sample: LabeledScores) -> IndexArray:
    """Return folds for `cross_fit_scores`. No permutation that a test makes changes them.

    A speaker who is in one group only stays in one fold, however few the speakers are. Otherwise
    that speaker's rows in the other folds would reveal the label.
    """
    speaker_count = len(np.unique(sample.speakers))
    is_balanced = sample.count_speakers(True) == sample.count_speakers(False) == speaker_count
    return assign_unlabeled_folds(sample if is_balanced else replace(sample, is_speaker_level=True))


def renumber_by_appearance(indices: IndexArray) -> IndexArray:
    """Number `indices` in order of first appearance, since their own order may hint at labels."""
    _, first_indices, inverse = np.unique(indices, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]


def build_row_speakers(sample: LabeledScores) -> RowSpeakers:
    """Return the speakers of the rows of `sample`.

    No permutation that a test makes changes the result, so scores that use it stay exchangeable.
    """
    table = SpeakerTable(sample)
    is_large = table.sizes >= MIN_SPEAKER_ROWS
    has_index = is_large[table.index]
    indices = np.full(len(has_index), -1)
    indices[has_index] = renumber_by_appearance(table.index[has_index])
    if (table.nonmember_counts[is_large] == 0).any():
        return RowSpeakers(indices)
    return RowSpeakers(indices, int(table.is_shared[is_large].sum()))


def cross_fit_scores(
    score_rows: Callable[[Rows], Scores], rows: Rows, is_nonmember: BoolArray, seed: int
) -> Scores:
    """Call `score_rows` once for each fold of `rows`, and keep that fold's scores.

    Each call is told of non-members in the other folds only. Every call is told of equally many,
    because their count would reveal how many members the held-out fold has.
    """
    held_out_masks = [rows.folds == fold for fold in np.unique(rows.folds)]
    known_count = min(int((is_nonmember & ~held_out).sum()) for held_out in held_out_masks)
    rng = np.random.default_rng(seed)
    values, method = np.zeros(len(is_nonmember)), ""
    for held_out in held_out_masks:
        shuffled_indices = rng.permutation(len(values))
        candidates = shuffled_indices[(is_nonmember & ~held_out)[shuffled_indices]]
        member = np.full(len(values), np.nan)
        member[candidates[:known_count]] = 0
        scores = score_rows(replace(rows, member=member))
        values[held_out], method = scores.audited[held_out], scores.method
    return Scores(values, method)
