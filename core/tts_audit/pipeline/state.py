"""An audit after scoring and after the decision, as checks and reporters get it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tts_audit.data.cohort import Row
from tts_audit.decision.inputs import AttackEvidence
from tts_audit.decision.outputs import AttackDecision, Decision
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.plan import Plan
from tts_audit.pipeline.plan.trials import Trial
from tts_audit.results.schema import Control, Failures
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.training.finetune_jobs import Checkpoint, FinetuneSpec

Checkpoints = Mapping[FinetuneSpec, Checkpoint]


@dataclass(frozen=True)
class TrialScores:
    """The scores of one trial."""

    rows: list[Row]
    """The rows that got a score, in the order of `sample`."""
    sample: LabeledScores
    method: str
    shadow: LabeledScores | None = None
    failures: Mapping[str, Failures] = field(default_factory=dict)
    layers: Sequence[int] | None = None


@dataclass(frozen=True)
class ScoredAudit:
    """An audit whose trials have been measured and scored."""

    plan: Plan
    session: Session
    checkpoints: Checkpoints
    scores: Mapping[Trial, TrialScores]


@dataclass(frozen=True)
class DecidedAudit(ScoredAudit):
    """A scored audit, with its controls and its decision."""

    controls: list[Control]
    evidence: Mapping[Trial, AttackEvidence]
    decision: Decision

    def get_decision(self, trial: Trial) -> AttackDecision:
        return self.decision.attacks[self.evidence[trial]]
