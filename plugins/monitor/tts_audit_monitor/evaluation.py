"""The figures of one evaluation, and the limits that they are compared with."""

import math
from dataclasses import dataclass
from typing import Literal

from tts_audit import InputError

Status = Literal["under_limit", "over_limit", "invalid"]
ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Limits:
    """The maximum point estimates. A limit of None is not checked."""

    max_tpr: float | None
    at_fpr: float
    max_auc: float | None

    def __post_init__(self) -> None:
        problems = []
        if not 0 < self.at_fpr < 1:
            problems.append(f"at_fpr is {self.at_fpr}. Give a fraction between 0 and 1.")
        if self.max_tpr is not None and not self.at_fpr < self.max_tpr < 1:
            problems.append(
                f"max_tpr is {self.max_tpr}. Give a fraction below 1 and above at_fpr "
                f"({self.at_fpr}), which is the TPR of random guessing."
            )
        if self.max_auc is not None and not 0.5 < self.max_auc < 1:
            problems.append(
                f"max_auc is {self.max_auc}. Give a fraction below 1 and above 0.5, which is the "
                "AUC of random guessing."
            )
        if problems:
            raise InputError(problems, "invalid_limit")

    @property
    def is_set(self) -> bool:
        return self.max_tpr is not None or self.max_auc is not None

    def get_status(self, auc: float, tpr: float, has_issues: bool) -> Status:
        """Return the status of these figures. An issue never excuses an exceeded limit."""
        for value, limit in ((auc, self.max_auc), (tpr, self.max_tpr)):
            if limit is not None and value > limit + ROUNDING_TOLERANCE:
                return "over_limit"
        return "invalid" if has_issues or math.isnan(auc + tpr) else "under_limit"


@dataclass
class Evaluation:
    """The leakage of the weights after `step` optimizer steps."""

    step: int
    status: Status
    auc: float
    tpr: float
    """The TPR at `at_fpr`, as a gate estimates it. Both figures are NaN with no finite losses."""
    issues: dict[str, str]
    """The message of each validity issue, by its code."""
    checkpoint: str | None = None
    """The path at which these weights were saved."""

    @property
    def metrics(self) -> dict[str, float]:
        """The values for a trainer's logger."""
        return {
            "leakage_auc": self.auc,
            "leakage_tpr": self.tpr,
            "leakage_valid": float(not self.issues),
        }
