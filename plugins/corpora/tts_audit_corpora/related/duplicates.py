"""Finds clips that hold the same recording, by their audio."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from tts_audit import Clip, Seconds, Source, compute_digest, content_hash, is_waveform_copy
from tts_audit.runtime import Store, progress_bar
from tts_audit_corpora.related.match_cache import get_or_compute_match

MIN_FINGERPRINT_COSINE = 0.85
MIN_WAVEFORM_CORRELATION = 0.8
MAX_DURATION_RATIO = 1.06
MAX_CANDIDATES_PER_CLIP = 2
BLOCK_SIZE = 256
MAX_OVERLAP_SECONDS: Seconds = 0.5
MAX_OVERLAP_FRACTION = 0.25
REVISION = 2


def find_duplicates(clips: Sequence[Clip], store: Store) -> Iterator[tuple[Clip, Clip]]:
    """Yield `(original, copy)` for each copy of a recording among `clips`.

    A copy may be renamed, rescaled, resampled, padded or re-encoded. The original is the first of
    `clips` that holds that recording.
    """
    recordings = DisjointSet(clips)
    clip_by_digest: dict[str, Clip] = {}
    for clip in clips:
        recordings.merge(clip_by_digest.setdefault(clip.stats.digest, clip), clip)
    distinct = list(clip_by_digest.values())
    similar = find_similar_fingerprints(distinct, MAX_DURATION_RATIO, MIN_FINGERPRINT_COSINE)
    pairs = [(distinct[i], distinct[j]) for i, j in similar]
    with progress_bar("Checking for duplicates", len(pairs)) as advance:
        for first, second in pairs:
            if not recordings.connected(first, second) and _is_duplicate(first, second, store):
                recordings.merge(first, second)
            advance(1)
    originals: dict[Clip, Clip] = {}
    for clip in clips:
        if (original := originals.setdefault(recordings[clip], clip)) is not clip:
            yield original, clip


def find_overlapping_segments(clips: Sequence[Clip]) -> Iterator[tuple[Clip, Clip]]:
    """Yield each pair of `clips` that are overlapping segments of one file, the earlier first."""
    segments = [clip for clip in clips if clip.record.start or clip.record.end is not None]
    if not segments:
        return
    get_size = cache(_get_byte_count)
    get_hash = cache(content_hash)
    # A file is hashed only if it has the size of a file with segments.
    segmented_sizes = {get_size(clip.record.source) for clip in segments}
    clips_by_file = defaultdict(list)
    for clip in clips:
        if get_size(clip.record.source) in segmented_sizes:
            clips_by_file[get_hash(clip.record.source)].append(clip)
    for file_clips in clips_by_file.values():
        active: list[Clip] = []
        for clip in sorted(file_clips, key=lambda clip: clip.record.start):
            active = [earlier for earlier in active if _get_end_time(earlier) > clip.record.start]
            for earlier in active:
                overlap = min(_get_end_time(earlier), _get_end_time(clip)) - clip.record.start
                if overlap > compute_allowed_overlap(earlier.stats.seconds, clip.stats.seconds):
                    yield earlier, clip
            active.append(clip)


def compute_allowed_overlap(first_duration: Seconds, second_duration: Seconds) -> Seconds:
    """Return the longest overlap that is ignored between clips of these durations.

    Adjacent segments of a recording are often padded, and so overlap slightly.
    """
    return min(MAX_OVERLAP_SECONDS, MAX_OVERLAP_FRACTION * min(first_duration, second_duration))


def find_similar_fingerprints(
    clips: Sequence[Clip], max_duration_ratio: float, min_cosine: float
) -> Iterator[list[int]]:
    """Yield sorted index pairs of `clips` whose spectral fingerprints exceed `min_cosine`.

    A clip is paired with its `MAX_CANDIDATES_PER_CLIP` closest longer clips. Only clips whose
    speech durations are within about `max_duration_ratio` are compared.
    """
    durations = np.array([clip.stats.speech_duration for clip in clips])
    order = np.argsort(durations, kind="stable")
    durations = durations[order]
    fingerprints = np.array([clips[i].stats.spectral_fingerprint for i in order], np.float32)
    for start in range(0, len(clips), BLOCK_SIZE):
        stop = min(start + BLOCK_SIZE, len(clips))
        column_stop = np.searchsorted(durations, durations[stop - 1] * max_duration_ratio, "right")
        cosines = fingerprints[start:stop] @ fingerprints[start:column_stop].T
        cosines[np.tril_indices(stop - start)] = 0
        for row in np.flatnonzero(cosines.max(1) > min_cosine):
            for column in np.argsort(cosines[row])[-MAX_CANDIDATES_PER_CLIP:]:
                if cosines[row, column] > min_cosine:
                    yield sorted(order[[start + row, start + column]])


def _get_byte_count(source: Source) -> int:
    return source.stat().st_size if isinstance(source, Path) else len(bytes(source))


def _get_end_time(clip: Clip) -> Seconds:
    return clip.record.start + clip.stats.seconds


def _is_duplicate(first: Clip, second: Clip, store: Store) -> bool:
    def compare_waveforms() -> bool:
        audios = first.record.audio(), second.record.audio()
        return is_waveform_copy(*audios, MIN_WAVEFORM_CORRELATION)

    key = compute_digest(first.stats.digest, second.stats.digest, REVISION)
    return get_or_compute_match(store, key, compare_waveforms)
