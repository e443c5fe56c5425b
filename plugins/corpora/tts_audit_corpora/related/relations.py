"""Finds the clips that are related, and so must not be on both sides of a split."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from tts_audit import Clip
from tts_audit.runtime import Store, progress_bar
from tts_audit_corpora.related.duplicates import (
    find_duplicates,
    find_overlapping_segments,
    find_similar_fingerprints,
)
from tts_audit_corpora.related.excerpts import find_excerpts
from tts_audit_corpora.related.speed_copies import MAX_FACTOR, is_speed_copy

MIN_FINGERPRINT_COSINE = 0.9
"""Above it, two clips are tested for a change of speed, whatever their text and speaker."""
MAX_RERECORDINGS_COMPARED = 2
MIN_FIXED_PHRASE_COUNT = 5


class Kind(Enum):
    """How two clips are related. A value completes "A and B ..." in a message."""

    DUPLICATE = "hold the same recording"
    OVERLAP = "share a stretch of one recording"
    EXCERPT = "hold the same recording in part, as an excerpt"
    SPEED_COPY = "hold the same recording at a different speed or pitch"
    DECLARED_COPY = "are copies of the same recording, according to their ids or utt2uniq"
    SAME_TRANSCRIPT = "have the same transcript and speaker"


class Relation(NamedTuple):
    first: Clip
    second: Clip
    kind: Kind


def find_list_relations(clips: Sequence[Clip], store: Store) -> list[Relation]:
    """Return relations that connect all the related `clips` of one list."""
    duplicates = [Relation(*pair, Kind.DUPLICATE) for pair in find_duplicates(clips, store)]
    return find_relations(dict.fromkeys(clips, ""), duplicates, store)


def find_relations(
    group_by_clip: Mapping[Clip, str], duplicates: Sequence[Relation], store: Store
) -> list[Relation]:
    """Return `duplicates` and the other relations among the clips of `group_by_clip`.

    Within a group, clips that their metadata relate are not tested for a change of speed, since
    they are in one unit either way.
    """
    copies = {relation.second for relation in duplicates}
    distinct = [clip for clip in group_by_clip if clip not in copies]
    relations = list(duplicates)
    relations += [Relation(*pair, Kind.OVERLAP) for pair in find_overlapping_segments(distinct)]
    declared_copies = _find_declared_copies(group_by_clip)
    relations += [Relation(*pair, Kind.DECLARED_COPY) for pair in declared_copies]
    known_pairs = {frozenset(relation[:2]) for relation in relations}
    relations += [Relation(*p, Kind.EXCERPT) for p in find_excerpts(distinct, known_pairs, store)]
    known_pairs = {frozenset(relation[:2]) for relation in relations}

    by_transcript = _group_by_transcript(group_by_clip)
    rerecordings = [
        Relation(*pair, Kind.SAME_TRANSCRIPT)
        for clips in by_transcript
        if not _is_fixed_phrase(len(clips), len(group_by_clip))
        for pair in _pair_by_speaker(clips)
    ]
    units = _join_clips(group_by_clip, [*relations, *rerecordings])
    candidates = []
    for i, j in find_similar_fingerprints(distinct, MAX_FACTOR, MIN_FINGERPRINT_COSINE):
        first, second = distinct[i], distinct[j]
        if group_by_clip[first] != group_by_clip[second] or not units.connected(first, second):
            candidates.append((first, second))
    for clips in by_transcript:
        originals = [clip for clip in clips if clip not in copies]
        candidates += _find_closest_rerecordings(originals, group_by_clip)
    candidates = [pair for pair in dict.fromkeys(candidates) if frozenset(pair) not in known_pairs]
    with progress_bar("Checking for speed changes", len(candidates)) as advance:
        for pair in candidates:
            texts = {normalize_transcript(clip.record.text) for clip in pair} - {""}
            if is_speed_copy(*pair, store, texts_differ=len(texts) > 1):
                relations.append(Relation(*pair, Kind.SPEED_COPY))
            advance(1)
    return [*relations, *rerecordings]


def build_units(clips: Iterable[Clip], relations: Iterable[Relation]) -> list[list[Clip]]:
    """Return the sets of `clips` that `relations` connect, each in the order of `clips`."""
    joined = _join_clips(clips, relations)
    units = defaultdict(list)
    for clip in joined:
        units[joined[clip]].append(clip)
    return list(units.values())


def find_shared_transcripts(
    first_clips: Sequence[Clip], second_clips: Sequence[Clip]
) -> Iterator[tuple[Clip, Clip]]:
    """Yield a pair for each of `second_clips` with the text and speaker of one of `first_clips`."""
    by_text: dict[str, dict[str | None, Clip]] = defaultdict(dict)
    for clip in first_clips:
        if text := normalize_transcript(clip.record.text):
            by_text[text].setdefault(clip.record.speaker or None, clip)
    for clip in second_clips:
        if speakers := by_text.get(normalize_transcript(clip.record.text)):
            speaker = clip.record.speaker or next(iter(speakers))
            if match := speakers.get(speaker) or speakers.get(None):
                yield match, clip


def normalize_transcript(text: str | None) -> str:
    """Return the letters and digits of `text`, without differences of case."""
    folded = unicodedata.normalize("NFKC", text or "").casefold()
    # The vowel signs of many scripts are marks, which `str.isalnum` rejects.
    return "".join(c for c in folded if c.isalnum() or unicodedata.category(c)[0] == "M")


def _join_clips(clips: Iterable[Clip], relations: Iterable[Relation]) -> DisjointSet:
    joined = DisjointSet(clips)
    for first, second, _ in relations:
        joined.merge(first, second)
    return joined


def _group_by_transcript(clips: Iterable[Clip]) -> list[list[Clip]]:
    """Return the sets of two or more `clips` that have one normalized transcript."""
    by_text = defaultdict(list)
    for clip in clips:
        by_text[normalize_transcript(clip.record.text)].append(clip)
    return [group for text, group in by_text.items() if text and len(group) > 1]


def _is_fixed_phrase(count: int, total_count: int) -> bool:
    """Return whether most clips have one text, such as a wake word, which then shows no copy."""
    return count >= MIN_FIXED_PHRASE_COUNT and 2 * count > total_count


def _pair_by_speaker(clips: Sequence[Clip]) -> Iterator[tuple[Clip, Clip]]:
    """Yield pairs that connect the `clips` of each speaker. An unnamed speaker may be any."""
    has_unnamed = not all(clip.record.speaker for clip in clips)
    first_clips: dict[str | None, Clip] = {}
    for clip in clips:
        first = first_clips.setdefault(None if has_unnamed else clip.record.speaker, clip)
        if first is not clip:
            yield first, clip


def _find_closest_rerecordings(
    clips: Sequence[Clip], group_by_clip: Mapping[Clip, str]
) -> Iterator[tuple[Clip, Clip]]:
    """Yield `(earlier, clip)` for the most similar `clips` of one speaker in different groups."""
    groups = np.array([group_by_clip[clip] for clip in clips])
    if len(set(groups)) < 2:
        return
    speakers = np.array([clip.record.speaker or "" for clip in clips])
    fingerprints = np.array([clip.stats.spectral_fingerprint for clip in clips], np.float32)
    for index, speaker in enumerate(speakers):
        may_be_speaker = (speakers == speaker) | (speakers == "") | (speaker == "")
        others = np.flatnonzero((may_be_speaker & (groups != groups[index]))[:index])
        order = np.argsort(fingerprints[others] @ fingerprints[index])
        for other in others[order[-MAX_RERECORDINGS_COMPARED:]]:
            yield clips[other], clips[index]


def _find_declared_copies(group_by_clip: Mapping[Clip, str]) -> Iterator[tuple[Clip, Clip]]:
    """Yield `(original, copy)` for each `original_id`. A copy replaces an absent original."""
    by_group_and_id = {(group, clip.record.id): clip for clip, group in group_by_clip.items()}
    by_id = {clip.record.id: clip for clip in group_by_clip}
    for clip, group in group_by_clip.items():
        if original_id := clip.record.original_id:
            # Two lists may use one id for different clips, so the clip's own list comes first.
            original = by_group_and_id.get((group, original_id))
            original = original or by_id.setdefault(original_id, clip)
            if original is not clip:
                yield original, clip
