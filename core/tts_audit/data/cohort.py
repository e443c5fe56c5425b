"""The clips and speakers on which one model is audited, and their rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from tts_audit.api.attack import Floats
from tts_audit.api.clips import Clip
from tts_audit.api.hashing import make_hash_sort_key
from tts_audit.statistics.labeled_scores import LabeledScores, encode_speakers

Member = bool | None
"""None for a suspect."""
GROUP_NAMES = {True: "members", None: "suspects", False: "nonmembers"}
T = TypeVar("T", Clip, str)


@dataclass(frozen=True, eq=False)
class Row:
    """The unit that gets one score: a recording, or a draw of a speaker's recordings."""

    id: str
    speaker: str | None
    member: Member
    clips: tuple[Clip, ...]
    draw_index: int = 0
    """The index of a speaker-level row among the draws of its speaker."""


class SpeakerClips(NamedTuple):
    """A speaker's membership label and clips."""

    member: Member
    clips: list[Clip]
    """The clips from which its draws are sampled."""


@dataclass(frozen=True, eq=False)
class Cohort:
    """The record-level rows and the speakers on which one model is audited."""

    records: list[Row]
    speakers: dict[str, SpeakerClips]
    validation: list[Clip] = field(default_factory=list)
    is_randomized: bool = False
    unused_clips: list[Clip] = field(default_factory=list)
    """Its speakers' other clips, which were sampled for neither group."""

    @property
    def members(self) -> list[Clip]:
        """The clips of the member rows."""
        return [row.clips[0] for row in self.records if row.member]

    @property
    def clips(self) -> list[Clip]:
        """The clips of all record-level rows."""
        return [row.clips[0] for row in self.records]

    def select_unseen(self, utterances: int) -> "Cohort | None":
        """Return the cohort without the member clips in its speakers' draws.

        Return None unless most member speakers have at least `utterances` clips left.
        """
        trained = set(self.members)
        unseen_by_speaker = {
            name: SpeakerClips(member, [clip for clip in clips if clip not in trained])
            for name, (member, clips) in self.speakers.items()
        }
        has_enough_clips = [
            len(speaker.clips) >= utterances
            for speaker in unseen_by_speaker.values()
            if speaker.member
        ]
        return (
            replace(self, speakers=unseen_by_speaker)
            if 2 * sum(has_enough_clips) > len(has_enough_clips)
            else None
        )

    def build_speaker_rows(self, utterances: int, draws: int, seed: int) -> list[Row]:
        """Return `draws` rows of `utterances` clips for each speaker who has that many.

        A larger draw contains the smaller one, so that a sweep reuses its generations.
        """
        rows = []
        for speaker, (member, clips) in self.speakers.items():
            if len(clips) < utterances:
                continue
            for draw_index in range(draws):
                selected = tuple(shuffle_by_hash(clips, seed, "draw", draw_index)[:utterances])
                rows.append(Row(f"{speaker}#{draw_index}", speaker, member, selected, draw_index))
        return rows


def shuffle_by_hash(items: Iterable[T], *seed: object) -> list[T]:
    """Return `items` in a pseudorandom order that depends only on `seed` and their content."""
    sort_key = make_hash_sort_key(*seed)
    return sorted(
        items, key=lambda item: sort_key(item.stats.digest if isinstance(item, Clip) else item)
    )


def group_by_speaker(clips: Iterable[Clip]) -> dict[str, list[Clip]]:
    """Return `clips` by speaker, sorted by name. It is empty if any clip has no speaker."""
    speakers = defaultdict(list)
    for clip in clips:
        if not clip.record.speaker:
            return {}
        speakers[clip.record.speaker].append(clip)
    return dict(sorted(speakers.items()))


def build_record_rows(clips: Sequence[Clip], member: Member) -> list[Row]:
    """Return a row with the label `member` for each of `clips`, sorted by id."""
    ordered = sorted(clips, key=lambda clip: clip.record.id)
    return [Row(clip.record.id, clip.record.speaker or None, member, (clip,)) for clip in ordered]


def to_labeled_scores(
    rows: Sequence[Row], scores: Floats | None, is_speaker_level: bool, seed: int
) -> LabeledScores:
    """Return the `scores` of `rows` with their labels, or zeros if `scores` is None.

    `seed` seeds the resampling.
    """
    member = np.array([row.member is not False for row in rows], bool)
    values = np.zeros(len(rows)) if scores is None else np.asarray(scores, float)
    speakers = encode_speakers([row.speaker for row in rows])
    return LabeledScores(values, member, speakers, is_speaker_level, seed)
