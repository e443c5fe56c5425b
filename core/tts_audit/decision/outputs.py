"""The values that a decision consists of. The terminal and the report only format them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tts_audit.api.probe import Threat
from tts_audit.api.validity import ValidityIssue
from tts_audit.decision.inputs import AttackEvidence
from tts_audit.decision.verdicts import GateStatus, Verdict
from tts_audit.statistics.hypothesis_tests import Findings

CheckReason = Literal[
    "under_limit",
    "over_limit",
    "speaker_stands_out",
    "flagged_rows",
    "outlying_members",
    "spans_limit",
    "not_confirmed",
    "invalid",
    "too_few_speakers",
    "too_few_nonmembers",
    "unbounded_leak",
]
Qualifier = Literal[
    "",
    "under_limit",
    "maybe_over_limit",
    "weights_only",
    "weights_and_maybe_endpoint",
    "strong",
    "weak",
]


@dataclass(frozen=True)
class TprBounds:
    """The worst-case TPR at the limit's FPR, with one-sided confidence bounds."""

    estimate: float
    lower: float
    upper: float
    measured_fpr: float
    """Above the limit's FPR if the bounds are extrapolated from it."""
    unscored_members: float = 0.0
    """The number of members without a score that `upper` counts as detected."""


@dataclass(frozen=True)
class LimitCheck:
    """The result of checking one attack against one limit."""

    attack: AttackEvidence
    status: GateStatus | Literal["skipped"]
    reason: CheckReason
    bounds: TprBounds | None = None
    issues: Sequence[ValidityIssue] = ()


@dataclass(frozen=True)
class AttackDecision:
    """The verdict of one attack, with its evidence."""

    verdict: Verdict
    issues: Sequence[ValidityIssue] = ()
    """The validity issues that made the verdict inconclusive."""
    findings: Findings | None = None
    """Each row's p-value. Rows are flagged only under the verdicts "leak" and "used"."""
    p_value: float | None = None
    """The p-value that decided, with all corrections."""
    check: LimitCheck | None = None
    """The check against the limit of "no leak found". None after a finding, and in a claim."""
    is_primary: bool = False
    """In a claim: whether this attack decides."""


@dataclass(frozen=True)
class GateDecision:
    """The status of the gate, and the checks that determined it."""

    status: GateStatus
    checks: Sequence[LimitCheck]
    model_statuses: Mapping[str, GateStatus]
    """Each model's own status, corrected for choosing one of them."""


@dataclass(frozen=True)
class Decision:
    """The overall verdict, with the decision of each attack, each threat and the gate."""

    verdict: Verdict
    qualifier: Qualifier
    attacks: Mapping[AttackEvidence, AttackDecision]
    threat_verdicts: Mapping[Threat, Verdict] = field(default_factory=dict)
    gate: GateDecision | None = None
