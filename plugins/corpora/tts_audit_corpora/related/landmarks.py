"""An index of spectral peaks, which finds the clips that may share a segment of audio.

A landmark is three nearby peaks. Its hash holds their frequency bins and time differences, so it
does not depend on the gain or on where a clip starts.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_audit.data import BIN_COUNT, Peaks

Integers = NDArray[np.int64]

FAN_OUT = 4
MAX_FRAME_DIFFERENCE = 63
MAX_BUCKET_NEIGHBORS = 4
"""A landmark is paired with this many others of its hash, which keeps the pair count linear."""
MIN_VOTES = 2
MAX_CANDIDATES_PER_CLIP = 4
EXTRA_FAILURES = 2000
"""Offsets are tested in the order of their votes, until one per clip and this many have failed."""
MIN_SHARED_FRACTION = 0.5
WINDOW_PEAK_COUNT = 30
MIN_SHARED_PEAKS, MIN_SHARED_PEAKS_IF_CONTAINED = 12, 6
"""The ends of two clips have many more chances to agree than a whole clip has."""
OFFSET_RANGE = 2**17
"""More than twice the number of frames in the longest clip."""


class Candidate(NamedTuple):
    """Frame `t` of clip `second` may be frame `t + offset` of clip `first`."""

    first: int
    second: int
    offset: int


def find_candidates(peaks_by_clip: Sequence[Peaks]) -> list[Candidate]:
    """Return the pairs of indices into `peaks_by_clip` whose peaks coincide at some offset."""
    clip_count = len(peaks_by_clip)
    votes = [*_iter_votes(peaks_by_clip)] if clip_count > 1 else []
    if not votes:
        return []
    keys, counts = np.unique(np.concatenate(votes), return_counts=True)
    # An offset is rarely a whole number of frames, so its votes fall on two adjacent values.
    counts[:-1] += counts[1:] * (np.diff(keys) == 1)
    has_enough_votes = counts >= MIN_VOTES
    keys, counts = keys[has_enough_votes], counts[has_enough_votes]

    candidates: dict[int, Candidate] = {}
    candidate_counts = [0] * clip_count
    remaining_failures = clip_count + EXTRA_FAILURES
    for key in map(int, keys[np.argsort(-counts, kind="stable")]):
        pair, shifted_offset = divmod(key, OFFSET_RANGE)
        first, second = divmod(pair, clip_count)
        candidate_count = min(candidate_counts[first], candidate_counts[second])
        if pair in candidates or candidate_count >= MAX_CANDIDATES_PER_CLIP:
            continue
        offset = shifted_offset - OFFSET_RANGE // 2
        if _do_peaks_coincide(peaks_by_clip[first], peaks_by_clip[second] + offset * BIN_COUNT):
            candidates[pair] = Candidate(first, second, offset)
            candidate_counts[first] += 1
            candidate_counts[second] += 1
        elif not (remaining_failures := remaining_failures - 1):
            break
    return sorted(candidates.values())


def _iter_votes(peaks_by_clip: Sequence[Peaks]) -> Iterator[Integers]:
    """Yield a key of `(first, second, offset)` for each landmark that two clips share.

    Landmarks are grouped by the bin of their first peak, so that few are in memory at once.
    """
    clip_count = len(peaks_by_clip)
    clip_ids = np.repeat(np.arange(clip_count, dtype=np.int32), [len(p) for p in peaks_by_clip])
    peaks = np.concatenate(peaks_by_clip)
    frames = peaks // BIN_COUNT
    bins = (peaks % BIN_COUNT).astype(np.uint8)
    for anchor_bin in np.flatnonzero(np.bincount(bins)):
        anchors = np.flatnonzero(bins == anchor_bin)
        hashes, anchors = _hash_landmarks(anchors, clip_ids, frames, bins)
        left, right = _pair_equal_hashes(hashes, anchors)
        pairs = clip_ids[left].astype(np.int64) * clip_count + clip_ids[right]
        offsets = frames[left] - frames[right] + OFFSET_RANGE // 2
        yield (pairs * OFFSET_RANGE + offsets)[clip_ids[left] != clip_ids[right]]


def _hash_landmarks(
    anchors: Integers, clip_ids: NDArray[np.int32], frames: Peaks, bins: NDArray[np.uint8]
) -> tuple[Integers, Integers]:
    """Return the hash and the anchor of each landmark: an anchor and two of the next peaks."""
    codes, are_valid = [], []
    for step in range(1, FAN_OUT + 1):
        targets = np.minimum(anchors + step, len(frames) - 1)
        differences = frames[targets] - frames[anchors]
        is_same_clip = (clip_ids[targets] == clip_ids[anchors]) & (targets == anchors + step)
        are_valid.append(is_same_clip & (differences <= MAX_FRAME_DIFFERENCE))
        codes.append(bins[targets].astype(np.int64) * (MAX_FRAME_DIFFERENCE + 1) + differences)
    hashes, hash_anchors = [], []
    for i, j in combinations(range(FAN_OUT), 2):
        is_valid = are_valid[i] & are_valid[j]
        hashes.append((codes[i] * BIN_COUNT * (MAX_FRAME_DIFFERENCE + 1) + codes[j])[is_valid])
        hash_anchors.append(anchors[is_valid])
    return np.concatenate(hashes), np.concatenate(hash_anchors)


def _pair_equal_hashes(hashes: Integers, anchors: Integers) -> tuple[Integers, Integers]:
    """Return the pairs of `anchors` that share several hashes, or one that no other anchor has.

    One common hash is nearly always chance, and such pairs would fill the memory.
    """
    hashes, anchors = np.divmod(np.sort(hashes * 2**32 + anchors), 2**32)
    pairs = []
    for step in range(1, MAX_BUCKET_NEIGHBORS + 1):
        matches = np.flatnonzero(hashes[:-step] == hashes[step:])
        pairs.append(anchors[matches] * 2**32 + anchors[matches + step])
    is_equal = np.concatenate([[False], hashes[:-1] == hashes[1:], [False]])
    exclusive = np.flatnonzero(is_equal[1:-1] & ~is_equal[:-2] & ~is_equal[2:])
    exclusive_pairs = anchors[exclusive] * 2**32 + anchors[exclusive + 1]
    all_pairs = np.sort(np.concatenate(pairs))
    repeated_pairs = all_pairs[1:][all_pairs[1:] == all_pairs[:-1]]
    return np.divmod(np.concatenate([exclusive_pairs, repeated_pairs]), 2**32)


def _do_peaks_coincide(first: Peaks, second: Peaks) -> bool:
    """Return whether most peaks of some part of the overlap agree to within one frame."""
    start = max(first[0], second[0]) - BIN_COUNT
    end = min(first[-1], second[-1]) + BIN_COUNT
    first_part, second_part = (p[(p >= start) & (p <= end)] - start for p in (first, second))
    is_near_peak = np.zeros(end - start + 2 * BIN_COUNT + 1, bool)
    is_near_peak[second_part[:, None] + [0, BIN_COUNT, 2 * BIN_COUNT]] = True
    is_shared = is_near_peak[first_part + BIN_COUNT]
    is_contained = max(len(first_part) / len(first), len(second_part) / len(second)) > 0.8
    min_count = MIN_SHARED_PEAKS_IF_CONTAINED if is_contained else MIN_SHARED_PEAKS
    if np.count_nonzero(is_shared) < min_count:
        return False
    window = min(len(is_shared), WINDOW_PEAK_COUNT)
    shared_counts = np.convolve(is_shared, np.ones(window), "valid")
    return bool(shared_counts.max() >= MIN_SHARED_FRACTION * window)
