"""The plain values that a decision is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from tts_audit.api.probe import Threat
from tts_audit.api.validity import ValidityIssue
from tts_audit.statistics.labeled_scores import ALPHA, BoolArray, LabeledScores


@dataclass(frozen=True)
class Limit:
    """The highest acceptable TPR at an FPR. The defaults define "no leak found"."""

    max_tpr: float = 0.05
    at_fpr: float = 0.01


@dataclass(frozen=True)
class Coverage:
    """The rows that the scores of an attack exclude."""

    lost_members: int = 0
    """Member rows without a score, because the model failed on them."""
    lost_nonmembers: int = 0
    withheld_fraction: float = 0.0
    """The fraction of the listed members that the trainer may not have trained on."""


@dataclass(frozen=True)
class AdjustedScores:
    """An attack's scores minus what the clips' features and the control models predict."""

    rows: BoolArray
    """The rows of the raw sample that `sample` holds."""
    sample: LabeledScores
    control_failed: bool


@dataclass(frozen=True, eq=False)
class AttackEvidence:
    """The output of one attack on one model, at one level."""

    sample: LabeledScores
    threat: Threat = "endpoint"
    model: str = ""
    defense: str | None = None
    coverage: Coverage = Coverage()
    issues: Sequence[ValidityIssue] = ()
    adjusted: AdjustedScores | None = None


@dataclass(frozen=True)
class AuditEvidence:
    """The evidence of all attacks, and the settings that the decision depends on."""

    attacks: Sequence[AttackEvidence]
    is_randomized: bool = False
    """Whether tts-audit randomized the split, so that the groups differ by chance alone."""
    is_claim: bool = False
    """Whether the rows marked as members are suspects."""
    gate: Limit | None = None
    ships: Threat = "weights"
    alpha: float = ALPHA
    """The significance level for findings. It is lower if interim analyses spend a part of it."""
    candidate_count: int = 1
    """The number of checkpoints from which the model was selected by its scores on these rows."""
