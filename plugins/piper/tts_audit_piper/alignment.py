"""Monotonic alignment search. The piper-tts wheel lacks the compiled module that implements it."""

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit(cache=True, nogil=True)
def find_monotonic_alignment(log_likelihoods: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return each frame's symbol index on the best path through `log_likelihoods`.

    `log_likelihoods` is `[frames, symbols]`, with at least as many frames as symbols. A path
    visits every symbol in order, each for one frame or more.
    """
    frame_count, symbol_count = log_likelihoods.shape
    totals = np.full(symbol_count, -np.inf)
    totals[0] = log_likelihoods[0, 0]
    starts_symbol = np.zeros((frame_count, symbol_count), np.bool_)
    for frame in range(1, frame_count):
        # In descending order, `totals[symbol - 1]` still has the previous frame's value.
        for symbol in range(min(frame, symbol_count - 1), -1, -1):
            if symbol > 0 and (symbol == frame or totals[symbol - 1] > totals[symbol]):
                totals[symbol] = totals[symbol - 1]
                starts_symbol[frame, symbol] = True
            totals[symbol] += log_likelihoods[frame, symbol]

    symbol_indices = np.empty(frame_count, np.int64)
    symbol = symbol_count - 1
    for frame in range(frame_count - 1, -1, -1):
        symbol_indices[frame] = symbol
        if starts_symbol[frame, symbol]:
            symbol -= 1
    return symbol_indices
