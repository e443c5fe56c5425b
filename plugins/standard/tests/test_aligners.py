"""The aligners, against the paper's equations and librosa."""

from unittest.mock import patch

import librosa
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tts_audit import create
from tts_audit_standard.aligners import warping

SHAPES = st.tuples(st.integers(0, 999), st.integers(1, 12), st.integers(1, 12))


def make_features(seed, *lengths):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(2, n, 5, generator=generator)
        * torch.rand(2, n, 1, generator=generator).add(0.1)
        for n in lengths
    ]


def compute_cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def compute_path_by_equation_6(target, generation):
    best = {}
    for i, j in np.ndindex(len(target), len(generation)):
        predecessors = [
            best[cell] for cell in ((i - 1, j - 1), (i, j - 1), (i - 1, j)) if cell in best
        ]
        cost, path = min(predecessors, default=(0, []))
        best[i, j] = cost + 1 - compute_cosine(target[i], generation[j]), [*path, (i, j)]
    return best[i, j][1]


def compute_path_by_librosa(target, generation):
    cost = np.array([[1 - compute_cosine(a, b) for b in generation] for a in target])
    # Given features, librosa would swap the axes of a path whose first sequence is longer.
    return librosa.sequence.dtw(C=cost)[1]


@pytest.mark.parametrize("compute_path", [compute_path_by_equation_6, compute_path_by_librosa])
@given(SHAPES)
def test_dtw_matches_equations_6_to_8(compute_path, shape):
    target, *generations = make_features(*shape, 7)
    actual = create("aligner", "dtw").align(target, generations)
    assert actual.similarity.shape == (2, 2, shape[1])
    for generation_index, layer in np.ndindex(2, 2):
        original = target[layer].double().numpy()
        generated = generations[generation_index][layer].double().numpy()
        path = compute_path(original, generated)
        matched = [[j for row, j in path if row == i] for i in range(len(original))]
        expected = [
            compute_cosine(frame, generated[indices].mean(0))
            for frame, indices in zip(original, matched, strict=True)
        ]
        np.testing.assert_allclose(actual.similarity[generation_index, layer], expected, atol=1e-5)
        np.testing.assert_allclose(
            actual.position[generation_index, layer], [np.mean(indices) for indices in matched]
        )


@given(st.integers(0, 999), st.lists(st.integers(1, 12), min_size=2, max_size=7))
def test_dtw_batched_generations_match_unbatched(seed, lengths):
    target, *generations = make_features(seed, *lengths)
    unbatched = create("aligner", "dtw").align(target, generations)
    with patch.dict(warping.MAX_CELLS_PER_PRODUCT, cpu=400):
        batched = create("aligner", "dtw").align(target, generations)
    torch.testing.assert_close(vars(batched), vars(unbatched))


def test_dtw_inverts_time_warp_and_handles_zero_frames():
    (target,) = make_features(0, 9)
    slowed = target.repeat_interleave(torch.tensor([1, 3, 1, 1, 2, 1, 4, 1, 1]), 1)
    actual = create("aligner", "dtw").align(target, [slowed, torch.zeros(2, 4, 5)]).similarity
    torch.testing.assert_close(actual, torch.stack([torch.ones(2, 9), torch.zeros(2, 9)]))


def test_rigid_aligner_inverts_its_own_transformation():
    target, extra = make_features(1, 30, 4)
    transformations = {
        "pad": torch.cat([target, extra], 1),
        "shift": torch.cat([extra, target], 1),
        "stretch": target.repeat_interleave(2, 1),
    }
    inverted = {
        name: [
            kind
            for kind, changed in transformations.items()
            if create("aligner", name).align(target, [changed]).similarity.min() > 0.999
        ]
        for name in transformations
    }
    assert inverted == {"pad": ["pad"], "shift": ["pad", "shift"], "stretch": ["stretch"]}


def test_pad_aligner_gives_padding_zero_similarity():
    (target,) = make_features(2, 6)
    similarity = create("aligner", "pad").align(target, [target[:, :4]]).similarity
    torch.testing.assert_close(similarity[0, 0], torch.tensor([1.0, 1, 1, 1, 0, 0]))
