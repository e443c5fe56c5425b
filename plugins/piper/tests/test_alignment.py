from itertools import combinations

import numpy as np
import pytest

from tts_audit_piper.alignment import find_monotonic_alignment


@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (4, 4), (5, 4), (9, 3), (10, 6)])
def test_alignment_matches_brute_force(shape):
    frame_count, symbol_count = shape
    frames = np.arange(frame_count)
    paths = [
        np.searchsorted(start_frames, frames, side="right")
        for start_frames in combinations(range(1, frame_count), symbol_count - 1)
    ]
    for log_likelihoods in np.random.default_rng(0).normal(size=(20, *shape)).astype(np.float32):
        totals = [log_likelihoods[frames, path].sum() for path in paths]
        expected = paths[np.argmax(totals)]
        np.testing.assert_array_equal(find_monotonic_alignment(log_likelihoods), expected)


@pytest.mark.parametrize("value", [0, np.nan, -np.inf])
def test_alignment_visits_every_symbol_for_degenerate_input(value):
    path = find_monotonic_alignment(np.full((7, 4), value, np.float32))
    assert np.unique(path).tolist() == [0, 1, 2, 3]
    assert (np.diff(path) >= 0).all()
