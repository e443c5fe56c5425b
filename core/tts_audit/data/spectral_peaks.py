"""Finds the spectral peaks of a clip, by which excerpts of it can be found."""

import numpy as np
from numpy.typing import NDArray

Peaks = NDArray[np.int32]
"""`frame * BIN_COUNT + bin` of each peak, in ascending order."""
BIN_COUNT = 128
MIN_BIN, MAX_BIN = 4, 110
"""125 to 3,400 Hz, which a sampling rate of 8 kHz keeps."""
PEAK_RADIUS = 4
"""A peak is the maximum within this many frames and bins."""
RANK_RADIUS, MAX_RANK = 12, 16
"""A peak is kept if it is among the `MAX_RANK` highest of its `2 * RANK_RADIUS` neighbors."""
MIN_RELATIVE_POWER = 1e-5


def find_peaks(power: NDArray[np.float32]) -> Peaks:
    """Return the prominent local maxima of `power`, a spectrogram of shape `[frames, bins]`."""
    shape = (len(power) + 2 * PEAK_RADIUS + 1, BIN_COUNT)
    padded_power = np.zeros(shape, np.float32)
    padded_power[PEAK_RADIUS : -PEAK_RADIUS - 1, MIN_BIN:MAX_BIN] = power[:, MIN_BIN:MAX_BIN]
    local_max = _compute_running_max(_compute_running_max(padded_power.ravel(), 1), BIN_COUNT)
    values = padded_power.ravel()[PEAK_RADIUS * (BIN_COUNT + 1) :][: len(local_max)]
    indices = np.flatnonzero((values == local_max) & (values > MIN_RELATIVE_POWER * values.max()))
    heights = values[indices]
    padded = np.zeros(len(heights) + 2 * RANK_RADIUS, heights.dtype)
    padded[RANK_RADIUS:-RANK_RADIUS] = heights
    neighbors = padded[np.arange(len(heights))[:, None] + np.arange(2 * RANK_RADIUS + 1)]
    ranks = (neighbors > heights[:, None]).sum(1)
    return (indices + PEAK_RADIUS)[ranks < MAX_RANK].astype(np.int32)


def _compute_running_max(values: NDArray[np.float32], stride: int) -> NDArray[np.float32]:
    """Return the maximum of each `2 * PEAK_RADIUS + 1` values that lie `stride` apart."""
    width, full_width = 1, 2 * PEAK_RADIUS + 1
    while width < full_width:
        step = min(width, full_width - width)
        values = np.maximum(values[: -step * stride], values[step * stride :])
        width += step
    return values
