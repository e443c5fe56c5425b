"""Splits a long recording into clips at its silences."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tts_audit import Audio, Seconds

FRAME_SECONDS: Seconds = 0.02
DECODE_WINDOW_SECONDS: Seconds = 600
MARGIN_FRAMES = 8
MAX_PAUSE_FRAMES = 50
MIN_SEGMENT_FRAMES = 15
SMOOTHING_FRAMES = 11


def compute_frame_power(file: Path) -> NDArray[np.float64]:
    """Return the power of each frame of `file`, decoded in windows since it may last hours."""
    parts: list[NDArray[np.float64]] = []
    while True:
        start = len(parts) * DECODE_WINDOW_SECONDS
        audio = Audio.read(file, start, start + DECODE_WINDOW_SECONDS + 1)
        frame_count = int(min(audio.seconds, DECODE_WINDOW_SECONDS) / FRAME_SECONDS + 1e-6)
        edges = np.round(np.arange(frame_count + 1) * FRAME_SECONDS * audio.rate).astype(int)
        squares = np.square(audio.samples[: edges[-1]])
        parts.append(
            np.add.reduceat(squares, edges[:-1]).astype(float) if frame_count else np.zeros(0)
        )
        if audio.seconds < DECODE_WINDOW_SECONDS + FRAME_SECONDS:
            return np.concatenate(parts)


def find_clip_intervals(
    power: NDArray[np.float64], max_seconds: Seconds
) -> list[tuple[Seconds, Seconds]]:
    """Return the sorted non-silent intervals of `power`, each at most `max_seconds` long."""
    max_frames = int(max_seconds / FRAME_SECONDS)
    smoothed_power = np.convolve(power, np.hanning(SMOOTHING_FRAMES + 2)[1:-1], "same")
    clips = []
    for start, end in _find_active_segments(power):
        while end - start > max_frames:
            # Cut at the minimum power that leaves a third of `max_frames` on both sides.
            earliest = start + max_frames // 3
            latest = min(start + max_frames, end - max_frames // 3)
            cut = earliest + int(np.argmin(smoothed_power[earliest : latest + 1]))
            clips.append((start, cut))
            start = cut
        clips.append((start, end))
    return [
        (round(start * FRAME_SECONDS, 2), round(end * FRAME_SECONDS, 2)) for start, end in clips
    ]


def _find_active_segments(power: NDArray[np.float64]) -> list[tuple[int, int]]:
    """Return the frame ranges of `power` between long pauses, independently of the gain."""
    if not np.isfinite(power).all() or not power.any():
        return []
    noise_floor = np.percentile(power, 5)
    peak_level = np.percentile(power[power > 0], 95)
    threshold = min(max(4 * noise_floor, peak_level * 1e-4), peak_level / 10)
    active_frames = np.flatnonzero(power > threshold)
    runs = np.split(active_frames, np.flatnonzero(np.diff(active_frames) > MAX_PAUSE_FRAMES) + 1)
    return [
        (max(int(run[0]) - MARGIN_FRAMES, 0), min(int(run[-1]) + 1 + MARGIN_FRAMES, len(power)))
        for run in runs
        if run[-1] - run[0] >= MIN_SEGMENT_FRAMES
    ]
