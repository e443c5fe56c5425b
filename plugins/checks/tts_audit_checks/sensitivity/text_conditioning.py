"""Tests whether a model's output depends on its text, by swapping the texts of pairs of clips."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from tts_audit import Audio, Clip, Floats, Query
from tts_audit.data import Row
from tts_audit.pipeline import MeasurementReader, Session, Trial, WorkItem, run_work_items
from tts_audit.runtime import get_or_load_model
from tts_audit_checks.sensitivity.groups import SAMPLE_SIZE
from tts_audit_checks.timing import get_checking_view

BLOCK_SIZE = 4
"""The number of clips of similar length that are compared with each other."""
MIN_PAIR_COUNT = 10
MIN_WIN_RATE = 0.85
FULL_PAIR_COUNT = SAMPLE_SIZE // BLOCK_SIZE * comb(BLOCK_SIZE, 2)
FAILURE_ALPHA = 0.01


class PairwiseResult(NamedTuple):
    """In how many pairs of clips the true transcripts matched better than the swapped ones."""

    win_count: int
    pair_count: int

    @property
    def passes(self) -> bool:
        has_enough_pairs = self.pair_count >= MIN_PAIR_COUNT
        return has_enough_pairs and self.win_count >= MIN_WIN_RATE * self.pair_count

    @property
    def fails(self) -> bool:
        """Whether the win rate is shown to be too low. With few pairs, neither property holds."""
        if self.passes or self.pair_count < MIN_PAIR_COUNT:
            return False
        p_value = bdtr(self.win_count, self.pair_count, MIN_WIN_RATE)
        return bool(self.pair_count >= FULL_PAIR_COUNT or p_value <= FAILURE_ALPHA)


def compare_speech_pairs(
    session: Session, query: Query, generations: Mapping[Clip, Audio]
) -> PairwiseResult:
    """Count the pairs in which `generations` match their own originals better than each other's.

    Any words in the right voice would do so, even reversed. So that match is subtracted.
    """
    import torch

    view = get_checking_view(query)
    seeded_query = session.seed_query(query)
    score_matrices = []
    assert view.aligner
    encode = get_or_load_model(view.extractor, session.get_fingerprint(view.extractor))
    for block in _split_into_blocks(list(generations)):
        with torch.inference_mode():
            originals = encode([seeded_query.build_question(clip).expected for clip in block])
            features = encode([generations[clip] for clip in block])
            both_directions = [*features, *(clip_features.flip(1) for clip_features in features)]
            alignments = [view.aligner.align(original, both_directions) for original in originals]
            similarities = torch.stack([a.similarity.mean((1, 2)) for a in alignments])
            forward, backward = similarities.chunk(2, 1)
        score_matrices.append((forward - backward).cpu().numpy())
    return _count_wins(score_matrices)


def compare_loss_pairs(session: Session, trial: Trial, clips: Sequence[Clip]) -> PairwiseResult:
    """Count the pairs of `clips` whose loss is lower with their own texts than when swapped."""

    def build_row(clip: Clip, text: str | None) -> Row:
        record = replace(clip.record, text=text)
        return Row(record.id, None, None, (Clip(record, clip.stats),))

    row_matrices = [
        [[build_row(clip, other.record.text) for other in block] for clip in block]
        for block in _split_into_blocks(clips)
    ]
    rows = [row for matrix in row_matrices for line in matrix for row in line]
    role, probe = trial.audited.role, trial.attack.sources[-1]
    run_work_items(session, [WorkItem(role, probe, row.clips) for row in rows])
    reader = MeasurementReader(session, trial.attack, probe, role.use())
    return _count_wins(map(np.vectorize(reader.read_raw_score), row_matrices))


def _split_into_blocks(clips: Sequence[Clip]) -> list[list[Clip]]:
    blocks = np.array_split(np.arange(len(clips)), max(len(clips) // BLOCK_SIZE, 1))
    return [[clips[index] for index in block] for block in blocks if len(block)]


def _count_wins(score_matrices: Iterable[Floats]) -> PairwiseResult:
    """Compare each pair of clips as it is and swapped. Each matrix is `[clips, texts]`."""
    margins = np.array(
        [
            scores[i, i] + scores[j, j] - scores[i, j] - scores[j, i]
            for scores in score_matrices
            for i, j in combinations(range(len(scores)), 2)
        ]
    )
    is_win = margins[np.isfinite(margins)] > 1e-6
    return PairwiseResult(int(is_win.sum()), len(is_win))
