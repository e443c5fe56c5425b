"""A permutation test for whether a nondeterministic server's output depends on its input."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

PERMUTATION_COUNT = 3999


def compute_p_value(features: NDArray[np.float64], groups: Sequence[int]) -> float:
    """Return the p-value for the null hypothesis that `features` is independent of `groups`.

    `features` has one row for each label in `groups`. The statistic sums Wilks' log ratio of total
    to within-group variance over the features, so one strongly dependent feature counts as much as
    many weakly dependent ones.
    """
    features = features[:, features.std(0) > 1e-9]
    standardized = (features - features.mean(0)) / features.std(0)
    # Row 0 holds the observed labels, and each other row a permutation.
    labels = np.tile(groups, (PERMUTATION_COUNT + 1, 1))
    labels[1:] = np.random.default_rng(0).permuted(labels[1:], axis=1)
    between_group_squares = sum(
        ((labels == group) @ standardized) ** 2 / groups.count(group) for group in set(groups)
    )
    statistics = -np.log(1 + 1e-6 - between_group_squares / len(groups)).sum(1)
    return float(np.mean(statistics >= statistics[0] - 1e-6))
