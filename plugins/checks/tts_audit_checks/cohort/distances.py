"""Distances between one speaker and a cohort, on embeddings."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import pdist

from tts_audit import Floats
from tts_audit.statistics import BoolArray

SHRINKAGE = 0.1
MAX_SOURCE_SEPARATION = 1.2
"""The median distance between two clusters over that within them, above which they are sources."""
MIN_SOURCE_SIZE = 3
"""Fewer speakers are outliers of the cohort, and stay in it."""


def compute_relative_mahalanobis(speaker: Floats, cohort: Floats) -> float:
    """Return the distance of `speaker` from `cohort` `[speakers, features]`, over their median."""
    points = np.vstack([speaker, cohort]).astype(float)
    distance, *cohort_distances = (
        _compute_mahalanobis(point, np.delete(points, index, 0))
        for index, point in enumerate(points)
    )
    return distance / max(float(np.median(cohort_distances)), 1e-9)


def find_other_sources(speaker: Floats, cohort: Floats) -> BoolArray:
    """Return a mask of the rows of `cohort` that are from other sources than `speaker`.

    Ward's method splits the cohort in two for as long as the halves are well separated. Each
    time, the half that is farther from `speaker` is another source.
    """
    is_other = np.zeros(len(cohort), bool)
    remaining = np.arange(len(cohort))
    while len(remaining) >= 2 * MIN_SOURCE_SIZE:
        std = cohort[remaining].std(0) + 1e-9
        points, point = cohort[remaining] / std, speaker / std
        distances = pdist(points)
        in_second = cut_tree(linkage(distances, "ward"), 2).ravel() == 1
        is_between = pdist(in_second[:, None]) > 0
        within_distance = np.median(distances[~is_between])
        if np.median(distances[is_between]) <= MAX_SOURCE_SEPARATION * within_distance:
            break
        first_distance = np.linalg.norm(points[~in_second].mean(0) - point)
        second_distance = np.linalg.norm(points[in_second].mean(0) - point)
        is_far = in_second if first_distance <= second_distance else ~in_second
        is_other[remaining[is_far]] = is_far.sum() >= MIN_SOURCE_SIZE
        remaining = remaining[~is_far]
    return is_other


def _compute_mahalanobis(point: Floats, others: Floats) -> float:
    """Return the Mahalanobis distance of `point` from `others`, with a shrunk covariance."""
    mean, std = others.mean(0), others.std(0) + 1e-9
    offset, rows = (point - mean) / std, (others - mean) / std
    gram, projections = rows @ rows.T, rows @ offset
    gram += np.eye(len(rows)) * (SHRINKAGE * gram.diagonal().mean() + 1e-9)
    explained = projections @ np.linalg.solve(gram, projections)
    return float(np.sqrt(max(offset @ offset - explained, 0)))
