"""Tests whether a clip is a copy of another at a different speed, tempo or pitch."""

from functools import cache

import numpy as np
import soxr
from numpy.typing import NDArray

from tts_audit import Audio, Clip, compute_digest, compute_power_spectra, is_waveform_copy
from tts_audit.runtime import Store
from tts_audit_corpora.related.duplicates import MIN_WAVEFORM_CORRELATION
from tts_audit_corpora.related.match_cache import get_or_compute_match

Matrix = NDArray[np.float32]

SAMPLING_RATE = 8000
WINDOW_SIZE = 512
HOP_SIZE = 80
MAX_SECONDS = 20
"""Only the start of a longer clip is compared."""
MAX_FACTOR = 1.3
"""The largest change of duration or of pitch, in either direction."""
MIN_FREQUENCY = 200
MAX_FREQUENCY = 2400
FREQUENCY_STEP = 1.01
ENVELOPE_BIN_COUNT = 17
SAMPLED_FRAME_COUNT = 48
MIN_FRAME_COUNT = 12
PITCH_SEARCH_STRIDE = 4
MAX_FRAME_ERROR = 2
MIN_SIMILARITY = 0.6
REVISION = 1


def is_speed_copy(first: Clip, second: Clip, store: Store, texts_differ: bool = False) -> bool:
    """Return whether one clip is the other at another speed, tempo or pitch. It is cached.

    With `texts_differ` the waveforms must match, since two tones can have similar harmonics.
    """
    first, second = sorted([first, second], key=lambda c: (c.stats.seconds, c.stats.digest))

    def compare_audio() -> bool:
        audios = first.record.audio(), second.record.audio()
        if _is_resampled(*audios):
            return True
        return not texts_differ and compute_similarity(*audios) > MIN_SIMILARITY

    key = compute_digest("speed", first.stats.digest, second.stats.digest, texts_differ, REVISION)
    return get_or_compute_match(store, key, compare_audio)


def _is_resampled(shorter: Audio, longer: Audio) -> bool:
    """Return whether the waveforms match once they are resampled to one duration."""
    factor = longer.seconds / shorter.seconds
    if factor > 2:
        return False
    stretched = soxr.resample(shorter.samples, shorter.rate, SAMPLING_RATE * factor)
    return is_waveform_copy(Audio(stretched, SAMPLING_RATE), longer, MIN_WAVEFORM_CORRELATION)


def compute_similarity(first: Audio, second: Audio) -> float:
    """Return the mean cosine of the harmonics, under the best linear map of time and frequency.

    A re-recording differs in pitch and timing from word to word, so no linear map fits it.
    """
    first_features, loudness = _compute_features(first)
    second_features, _ = _compute_features(second)
    active = np.flatnonzero(loudness > 0.01 * np.quantile(loudness, 0.95))
    if len(active) < MIN_FRAME_COUNT:
        return 0
    frames = np.unique(active[np.linspace(0, len(active) - 1, SAMPLED_FRAME_COUNT).astype(int)])
    cosines = _compute_cosines_at_best_pitch(first_features[frames], second_features)
    line = _fit_line(frames, cosines.argmax(1))
    if line is None:
        return 0
    columns = line[:, None] + np.arange(-MAX_FRAME_ERROR, MAX_FRAME_ERROR + 1)
    near_line = np.take_along_axis(cosines, columns.clip(0, cosines.shape[1] - 1), 1).max(1)
    is_inside = (line >= 0) & (line < cosines.shape[1])
    return float(near_line[is_inside].mean()) if 2 * is_inside.sum() > len(frames) else 0


def _compute_features(audio: Audio) -> tuple[Matrix, Matrix]:
    """Return each frame's harmonics on a log-frequency axis, as a unit vector, and its energy."""
    samples = audio.cut(0, MAX_SECONDS).at(SAMPLING_RATE).samples
    power = compute_power_spectra(samples, WINDOW_SIZE, HOP_SIZE)
    floor = 1e-4 * power.max(1, keepdims=True) + np.float32(1e-20)
    features = np.log(power + floor) @ _make_projection()
    # A constant hum or tone is the same in two recordings, and must not count.
    features -= features.mean(0)
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-6
    return features, power.sum(1)


@cache
def _make_projection() -> Matrix:
    """Return the matrix that subtracts a log spectrum's envelope and makes its axis logarithmic."""
    bins = np.arange(WINDOW_SIZE // 2 + 1)
    is_near = np.abs(bins[:, None] - bins) <= ENVELOPE_BIN_COUNT // 2
    without_envelope = np.eye(len(bins)) - is_near / is_near.sum(0)
    frequencies = np.exp(np.arange(*np.log([MIN_FREQUENCY, MAX_FREQUENCY, FREQUENCY_STEP])))
    positions = frequencies * WINDOW_SIZE / SAMPLING_RATE
    interpolation = np.maximum(1 - np.abs(bins[:, None] - positions), 0)
    # Low frequencies are oversampled on this axis, so they get less weight.
    return (without_envelope @ interpolation * np.sqrt(positions)).astype(np.float32)


def _compute_cosines_at_best_pitch(first: Matrix, second: Matrix) -> Matrix:
    """Return `first @ second.T`, with `first` shifted in frequency to where it matches best."""
    max_shift = round(np.log(MAX_FACTOR) / np.log(FREQUENCY_STEP))
    padded = np.pad(first, [(0, 0), (max_shift, max_shift)])
    shifted = np.lib.stride_tricks.sliding_window_view(padded, first.shape[1], axis=1)
    shifted = shifted / (np.linalg.norm(shifted, axis=2, keepdims=True) + 1e-6)
    subset = shifted[::PITCH_SEARCH_STRIDE]
    cosines = subset.reshape(-1, first.shape[1]) @ second.T
    best_shift = cosines.max(1).reshape(len(subset), -1).mean(0).argmax()
    return shifted[:, best_shift] @ second.T


def _fit_line(frames: NDArray[np.intp], matches: NDArray[np.intp]) -> NDArray[np.intp] | None:
    """Return, at `frames`, the line that fits the most `matches`, if its slope is plausible."""
    left, right = np.triu_indices(len(frames), len(frames) // 4)
    slopes = (matches[right] - matches[left]) / (frames[right] - frames[left])
    is_plausible = (slopes > 1 / MAX_FACTOR) & (slopes < MAX_FACTOR)
    if not is_plausible.any():
        return None
    left, slopes = left[is_plausible, None], slopes[is_plausible, None]
    lines = matches[left] + slopes * (frames - frames[left])
    inlier_counts = (np.abs(lines - matches) <= MAX_FRAME_ERROR).sum(1)
    return np.round(lines[inlier_counts.argmax()]).astype(np.intp)
