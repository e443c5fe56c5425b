"""Labeled scores, and their resampling by speaker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tts_audit.api.attack import Floats

ALPHA = 0.05
"""The significance level of intervals and tests, and the false discovery rate."""
MIN_SPEAKER_COUNT = 5
"""With fewer in a group, recordings are resampled instead of speakers."""
FOLD_COUNT = 5

BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]


def encode_speakers(speakers: Sequence[str | None]) -> IndexArray:
    """Return an index for each of `speakers`. If any is unknown, all count as one speaker."""
    if not all(speakers):
        return np.zeros(len(speakers), np.intp)
    return np.unique(np.array(speakers, str), return_inverse=True)[1]


def standardize(columns: Floats) -> Floats:
    """Return `columns` with zero mean and unit variance in each column."""
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-9)


@dataclass(frozen=True, eq=False)
class LabeledScores:
    """The score, membership label and speaker index of each row."""

    scores: Floats
    member: BoolArray
    """True for members, and for suspects."""
    speakers: IndexArray
    is_speaker_level: bool = False
    """Whether the rows are draws, so that a speaker's rows count as one observation."""
    seed: int = 0
    unit_ids: IndexArray | None = None
    """Related recordings share an id and count as one unit. None if the rows are unrelated."""

    def where(self, keep: BoolArray) -> "LabeledScores":
        """Return the rows that the mask `keep` selects."""
        return replace(
            self,
            scores=self.scores[keep],
            member=self.member[keep],
            speakers=self.speakers[keep],
            unit_ids=None if self.unit_ids is None else self.unit_ids[keep],
        )

    def shift_members(self, offset: float) -> "LabeledScores":
        """Return the sample with `offset` added to every member's score."""
        return replace(self, scores=self.scores + offset * self.member)

    def merge_units(self) -> "LabeledScores":
        """Return one row for each unit and label, with the mean score of its rows."""
        if self.unit_ids is None:
            return self
        _, first_rows, inverse = np.unique(
            2 * self.unit_ids + self.member, return_index=True, return_inverse=True
        )
        means = np.bincount(inverse, self.scores) / np.bincount(inverse)
        return LabeledScores(
            means,
            self.member[first_rows],
            self.speakers[first_rows],
            self.is_speaker_level,
            self.seed,
        )

    def count_speakers(self, member: bool) -> int:
        """Return the number of speakers who have a row with the label `member`."""
        return int(np.count_nonzero(np.bincount(self.speakers[self.member == member])))

    @property
    def has_both_groups(self) -> bool:
        """Whether there are both members and non-members."""
        return bool(self.member.any() and not self.member.all())

    @cached_property
    def is_clustered_by_speaker(self) -> bool:
        """Whether speakers, not rows, are the units of resampling."""
        return (
            self.is_speaker_level
            or min(map(self.count_speakers, (True, False))) >= MIN_SPEAKER_COUNT
        )

    @cached_property
    def clusters(self) -> IndexArray:
        """The index of each row's resampling unit."""
        if self.is_clustered_by_speaker:
            return np.unique(self.speakers, return_inverse=True)[1]
        return np.arange(len(self.scores))

    @cached_property
    def effective_sizes(self) -> tuple[int, int]:
        """The maximum numbers of independent members and non-members among the rows."""
        if self.is_speaker_level:
            return self.count_speakers(True), self.count_speakers(False)
        member = self.merge_units().member
        return int(member.sum()), int((~member).sum())

    @cached_property
    def strata(self) -> list[IndexArray]:
        """The clusters with members only, with non-members only, and with both."""
        has_members = np.bincount(self.clusters, self.member) > 0
        has_nonmembers = np.bincount(self.clusters, ~self.member) > 0
        kinds = has_members + 2 * has_nonmembers
        return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]

    def iter_resamples(self, count: int) -> Iterator[NDArray[np.float32]]:
        """Yield `count` bootstrap resamples, as blocks of counts `[resamples, clusters]`."""
        rng, cluster_count = np.random.default_rng(self.seed), sum(map(len, self.strata))
        block_size = max(2**19 // len(self.scores), 1)
        for start in range(0, count, block_size):
            row_count = min(block_size, count - start)
            sampled = np.hstack(
                [
                    stratum[rng.integers(len(stratum), size=(row_count, len(stratum)))]
                    for stratum in self.strata
                ]
            )
            sampled += cluster_count * np.arange(row_count)[:, None]
            counts = np.bincount(sampled.ravel(), minlength=row_count * cluster_count)
            yield counts.reshape(row_count, cluster_count).astype(np.float32)

    def assign_speaker_folds(self) -> IndexArray:
        """Return each row's fold, by speaker if there are enough non-member speakers.

        Unlike `assign_folds`, this keeps speakers whole even if the other group is one speaker.
        """
        has_enough_speakers = self.count_speakers(False) >= MIN_SPEAKER_COUNT
        return replace(
            self, is_speaker_level=self.is_speaker_level or has_enough_speakers
        ).assign_folds()

    def assign_folds(self) -> IndexArray:
        """Return each row's fold. Clusters are assigned round-robin, stratified by group."""
        rng = np.random.default_rng(self.seed)
        order = np.concatenate([rng.permutation(stratum) for stratum in self.strata])
        return (np.argsort(order) % FOLD_COUNT)[self.clusters]
