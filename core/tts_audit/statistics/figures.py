"""The types of the statistics in results.json."""

from typing import Literal, NotRequired, TypedDict

Interval = list[float]
"""The lower and upper limits of a 95% confidence interval."""


class Rates(TypedDict):
    """The AUC and TPR. They are None if a group is empty, as in a claim, which has no members."""

    members: int
    nonmembers: int
    resampled: Literal["speakers", "recordings"]
    """The bootstrap unit. With "recordings", the intervals apply to these speakers only."""
    auc: float | None
    auc_interval: Interval | None
    tpr_at_1pct_fpr: float | None
    tpr_at_1pct_fpr_interval: Interval | None


class Curve(TypedDict):
    """An ROC curve, with the confidence interval of each TPR."""

    fpr: list[float]
    tpr: list[float]
    low: list[float]
    high: list[float]


class SetTest(TypedDict):
    """A permutation test of whether any of the suspects was trained on."""

    p_value: float
    smallest_p: float
    permuted: Literal["speakers", "recordings"]
    margin: NotRequired[list[float]]
    """Between speakers: the z-scores in the cohort of the top suspect and top non-member."""


class Epsilon(TypedDict):
    """An empirical lower bound on the epsilon of differential privacy."""

    lower_bound: float
    unit: Literal["record", "speaker"]
    guesses: int
    correct: int
