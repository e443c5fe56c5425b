"""Removes the part of a score that belongs to the speaker, without any row's label."""

import numpy as np
from numpy.typing import NDArray

from tts_audit import Floats, RowSpeakers

MAX_OUTLIER_DEVIATIONS = 2.0
"""A speaker's lowest score may be this many standard deviations under its expected value."""


def center_by_speaker(values: Floats, speakers: RowSpeakers | None) -> Floats:
    """Return `values[rows, columns]` minus each speaker's mean. Small speakers count as one."""
    groups = speakers.indices + 1 if speakers else np.zeros(len(values), np.intp)
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return values - sums[groups] / np.bincount(groups)[groups, None]


def remove_speaker_offsets(scores: Floats, speakers: RowSpeakers | None) -> Floats:
    """Return `scores` without the differences between the speakers that were trained on.

    A fine-tune learns some voices better than others, which raises their non-members too. The
    `shared_count` speakers with the highest scores are taken to be the trained ones. If there are
    others, no offset is raised, since a low score is evidence that a speaker is untrained.
    """
    if not speakers or speakers.shared_count < 2:
        return scores
    has_index = speakers.indices >= 0
    indices = speakers.indices[has_index]
    levels, variances = _estimate_levels(scores[has_index], indices)

    trained = np.argsort(levels)[-speakers.shared_count :]
    true_variance = max(levels[trained].var(ddof=1) - variances[trained].mean(), 0)
    shrinkage = true_variance / (true_variance + variances + 1e-12)
    offsets = shrinkage * (levels - levels[trained].mean())
    if speakers.shared_count < len(levels):
        offsets = np.maximum(offsets, 0)

    result = scores.copy()
    result[has_index] -= offsets[indices] - offsets[indices].mean()
    return result


def _estimate_levels(scores: Floats, indices: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Return each speaker's typical score, and the sampling variance of that estimate.

    It is the mean, unless the lowest score is too far under it. The speaker's members may then be
    memorized, and subtracting their mean would hide that.
    """
    from scipy import ndimage
    from scipy.special import ndtri

    sizes = np.bincount(indices)
    means = np.bincount(indices, scores) / sizes
    variance = np.median(np.bincount(indices, (scores - means[indices]) ** 2) / (sizes - 1))
    minimums = ndimage.minimum(scores, indices, np.arange(len(sizes)))
    # Blom's approximation of the expected minimum of a normal sample.
    expected_deviations = -ndtri(0.625 / (sizes + 0.25))
    max_levels = minimums + np.sqrt(variance) * (expected_deviations + MAX_OUTLIER_DEVIATIONS)
    return np.minimum(means, max_levels), variance / sizes
