"""Finds clips that share a segment of one recording, although they are separate files."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tts_audit import (
    COMPARISON_RATE,
    FRAME_LENGTH,
    Audio,
    Clip,
    Seconds,
    compute_digest,
    is_waveform_copy,
)
from tts_audit.data import HOP_LENGTH
from tts_audit.data import RATE as STATS_RATE
from tts_audit.runtime import Store, progress_bar
from tts_audit_corpora.related.duplicates import MIN_WAVEFORM_CORRELATION, compute_allowed_overlap
from tts_audit_corpora.related.landmarks import find_candidates
from tts_audit_corpora.related.match_cache import get_or_compute_match

MAX_OFFSET_ERROR: Seconds = 0.02
OVERSAMPLING = 4
"""An error of half a sample at `COMPARISON_RATE` would decorrelate the higher frequencies."""
MIN_FRAME_CORRELATION = 0.7
MIN_RELATIVE_ENERGY = 1e-3
MIN_MATCHING_FRACTION = 0.7
MIN_PARTIAL_SECONDS: Seconds = 1
"""The matching audio that suffices when the rest of the overlap differs, as after an edit."""
REVISION = 1


def find_excerpts(
    clips: Sequence[Clip], skipped_pairs: Collection[frozenset], store: Store
) -> Iterator[tuple[Clip, Clip]]:
    """Yield each pair of `clips` that shares a segment, longer first, except `skipped_pairs`."""
    candidates = [
        candidate
        for candidate in find_candidates([clip.stats.peaks for clip in clips])
        if frozenset([clips[candidate.first], clips[candidate.second]]) not in skipped_pairs
    ]
    load_audio = lru_cache(4)(lambda clip: clip.record.audio().at(COMPARISON_RATE))

    def is_excerpt(first: Clip, second: Clip, offset: Seconds) -> bool:
        key = compute_digest("excerpt", first.stats.digest, second.stats.digest, offset, REVISION)
        return get_or_compute_match(
            store, key, lambda: has_shared_segment(load_audio(first), load_audio(second), offset)
        )

    with progress_bar("Checking for excerpts", len(candidates)) as advance:
        for candidate in candidates:
            first, second = clips[candidate.first], clips[candidate.second]
            if is_excerpt(first, second, candidate.offset * HOP_LENGTH / STATS_RATE):
                is_first_longer = first.stats.seconds >= second.stats.seconds
                yield (first, second) if is_first_longer else (second, first)
            advance(1)


def has_shared_segment(first: Audio, second: Audio, offset: Seconds) -> bool:
    """Return whether the waveforms match when `second` starts about `offset` into `first`."""
    first_frames, second_frames = _align_frames(first, second, offset)
    allowed_overlap = compute_allowed_overlap(first.seconds, second.seconds)
    if first_frames.size <= allowed_overlap * COMPARISON_RATE:
        return False
    energy = np.linalg.norm(first_frames, axis=1) * np.linalg.norm(second_frames, axis=1)
    is_active = energy > MIN_RELATIVE_ENERGY * energy.max()
    products = np.abs((first_frames * second_frames).sum(1))
    is_matching = is_active & (products > MIN_FRAME_CORRELATION * energy)
    if not is_matching.any():
        return False
    matches_throughout = is_matching.sum() >= MIN_MATCHING_FRACTION * is_active.sum()
    is_long_match = is_matching.sum() * FRAME_LENGTH >= MIN_PARTIAL_SECONDS * COMPARISON_RATE
    if not (matches_throughout or is_long_match):
        return False
    start, last = np.flatnonzero(is_matching)[[0, -1]]
    first_segment = Audio(first_frames[start : last + 1].ravel(), COMPARISON_RATE)
    second_segment = Audio(second_frames[start : last + 1].ravel(), COMPARISON_RATE)
    return is_waveform_copy(first_segment, second_segment, MIN_WAVEFORM_CORRELATION)


def _align_frames(
    first: Audio, second: Audio, offset: Seconds
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the overlap of each as `[frames, FRAME_LENGTH]`, at the best lag near `offset`."""
    fine_rate = COMPARISON_RATE * OVERSAMPLING
    waveforms = [audio.at(COMPARISON_RATE).at(fine_rate).samples for audio in (first, second)]
    first_samples, second_samples = (samples - np.median(samples) for samples in waveforms)

    def get_overlap(lag: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        first_part = first_samples[max(lag, 0) :: OVERSAMPLING]
        second_part = second_samples[max(-lag, 0) :: OVERSAMPLING]
        length = min(len(first_part), len(second_part)) // FRAME_LENGTH * FRAME_LENGTH
        return first_part[:length], second_part[:length]

    def find_best_lag(center: int, radius: int, step: int) -> int:
        lags = range(center - radius, center + radius + 1, step)
        return max(lags, key=lambda lag: abs(np.dot(*get_overlap(lag))))

    coarse_lag = find_best_lag(round(offset * fine_rate), round(MAX_OFFSET_ERROR * fine_rate), 2)
    first_part, second_part = get_overlap(find_best_lag(coarse_lag, 1, 1))
    return first_part.reshape(-1, FRAME_LENGTH), second_part.reshape(-1, FRAME_LENGTH)
