"""Decides from plain scores whether an attack shows more than the groups' differences do."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from tts_audit import Blocks, CheckResults, Floats, Threat, ValidityIssue
from tts_audit.decision import MAX_EQUIVALENT_AUC, AdjustedScores
from tts_audit.results import Control
from tts_audit.statistics import ALPHA, BoolArray, LabeledScores, Roc
from tts_audit_checks.controls.adjustment import residualize_scores
from tts_audit_checks.controls.evaluation import (
    ControlScores,
    compute_blind_scores,
    evaluate_controls,
    find_comparable_rows,
)

MAX_CONTROL_AUC = 0.85
"""Above this AUC of a control, adjusting would remove much of a leak, and so could hide it."""
GROUPS_DIFFER = (
    "The {name} control failed at the {level} level (AUC {auc:.2f}): the groups differ for a "
    "reason other than training, such as the microphone or the length of the clips. {cause} "
    "Use non-members that were recorded, cut and encoded like the other group."
)
CONTROLS_TOO_SMALL = (
    "At the {level} level, the groups are too small for the controls to rule out differences "
    "other than training."
)
SWAPPED_MODELS = ValidityIssue(
    "swapped_models",
    "clean",
    "The base model recites the members better than the target does. Most likely `target` and "
    "`base` are swapped.",
)


class ModelScores(NamedTuple):
    """One model's uncalibrated scores for each row. They are NaN where it has no result."""

    raw: Floats
    timing: Floats | None = None
    """Set if the scores are adjusted and come from generations."""


class ControlModel(NamedTuple):
    """A model that never saw the rows."""

    name: Literal["base", "reference"]
    scores: ModelScores
    key: Hashable = None
    """Equal for the attacks that measure this model in the same way, which share one control."""


@dataclass(frozen=True)
class ControlInputs:
    """The values of one attack, each with an entry for every row of `sample`."""

    sample: LabeledScores
    threat: Threat
    clip_features: Floats
    audited: ModelScores
    control_models: Sequence[ControlModel]
    negative_control: Floats | None = None
    """The scores that the base gets as the audited model."""
    rows_key: Hashable = None
    """Equal for the attacks with the same rows, which share one blind control."""
    source_names: Sequence[str] = ()
    draw_labels: Sequence[str] = ()


class AuditDesign(NamedTuple):
    kind: Literal["experiment", "labelled", "claim"]
    is_randomized: bool
    """If not, the user chose the groups, which may then differ in more than membership."""
    attack_count: int


def evaluate_confounds(design: AuditDesign, inputs: Mapping[Any, ControlInputs]) -> CheckResults:
    """Return the controls, and the adjusted scores and issues for each key of `inputs`."""
    shared_scores: dict[tuple, ControlScores] = {}
    analyses = {key: _AttackAnalysis(design, item, shared_scores) for key, item in inputs.items()}
    controls = evaluate_controls(list(shared_scores.values()))
    issues, adjusted_scores = {}, {}
    for key, analysis in analyses.items():
        if adjusted := analysis.adjust_scores(controls):
            adjusted_scores[key] = adjusted
        issues[key] = analysis.find_issues(controls, adjusted)
    return CheckResults(issues, adjusted_scores, controls)


class _AttackAnalysis:
    """The controls of one attack. It adds their scores to `shared_scores`, which attacks reuse."""

    def __init__(
        self, design: AuditDesign, inputs: ControlInputs, shared_scores: dict[tuple, ControlScores]
    ) -> None:
        self.design = design
        self.inputs = inputs
        self.level = "speaker" if inputs.sample.is_speaker_level else "record"
        self.mask = find_comparable_rows(inputs.sample, design.kind == "claim")
        self.sample = None if self.mask is None else inputs.sample.where(self.mask)
        keys = self._add_control_scores(shared_scores)
        self.control_samples = list(filter(None, (shared_scores[key].sample for key in keys)))

    def adjust_scores(self, controls: list[Control]) -> AdjustedScores | None:
        """Return the adjusted scores, or None if the audit does not adjust."""
        if self.design.is_randomized or self.mask is None or self.sample is None:
            return None
        has_failed = bool(self._select_controls(controls, "failed"))
        return AdjustedScores(self.mask, self._residualize(self.sample), has_failed)

    def find_issues(
        self, controls: list[Control], adjusted: AdjustedScores | None
    ) -> list[ValidityIssue]:
        issues = []
        if not self.design.is_randomized and self.design.kind == "labelled":
            for control in self._select_controls(controls, "skipped"):
                message = CONTROLS_TOO_SMALL.format(**control)
                issues.append(ValidityIssue("controls_too_small", "both", message))
        if self._are_models_swapped(controls):
            return [*issues, SWAPPED_MODELS]
        if adjusted and adjusted.control_failed and (cause := self._find_confounder()):
            failed = self._select_controls(controls, "failed")
            worst = max(failed, key=lambda control: control["auc"] or 0)
            message = GROUPS_DIFFER.format(**worst, cause=cause)
            hides_leak = (worst["auc"] or 0) > MAX_CONTROL_AUC
            blocks: Blocks = "both" if hides_leak else "finding"
            issues.append(ValidityIssue("groups_differ", blocks, message))
        return issues

    def _add_control_scores(self, shared_scores: dict[tuple, ControlScores]) -> list[tuple]:
        """Add the blind control and each control model to `shared_scores`. Return their keys."""
        inputs, level = self.inputs, self.level
        blind_key = level, inputs.rows_key
        if blind_key not in shared_scores:
            features = inputs.clip_features[self.mask]
            blind = self.sample and compute_blind_scores(self.sample, features)
            label = "".join(inputs.draw_labels)
            shared_scores[blind_key] = ControlScores("blind", level, label, blind)
        keys: list[tuple] = [blind_key]
        chain = ", ".join([*inputs.source_names, *inputs.draw_labels])
        for model in inputs.control_models:
            scores = self._impute_median(model.scores.raw)
            keys.append((*blind_key, model.key))
            shared_scores.setdefault(keys[-1], ControlScores(model.name, level, chain, scores))
        return keys

    def _select_controls(self, controls: list[Control], status: str) -> list[Control]:
        """Return the `controls` with `status` that apply to this attack.

        A draw consists of recordings, so a record-level control applies to both levels.
        """
        levels = self.level, "record"
        return [c for c in controls if c["level"] in levels and c["status"] == status]

    def _find_confounder(self) -> str | None:
        """Return why a finding could be due to the difference that a control found, if it could."""
        assert self.sample
        roc = Roc(self.sample)
        if not all(roc.has_higher_auc(Roc(control)) for control in self.control_samples):
            return "The attack does not tell them apart clearly better."
        if self.inputs.threat == "weights":
            return "A loss can't tell a model that learnt how they sound from one that learnt them."
        # A model can learn a microphone or a room without these clips, but not their timing.
        timing = self._impute_median(self.inputs.audited.timing)
        if not timing or Roc(self._residualize(timing)).compute_auc_interval(2 * ALPHA)[0] <= 0.5:
            return "The model's timing shows no leak, so it may have learnt only how they sound."
        return None

    def _are_models_swapped(self, controls: list[Control]) -> bool:
        """Return whether it is the base, and not the target, that favors the members."""
        bases = [model for model in self.inputs.control_models if model.name == "base"]
        do_clips_differ = any(c["name"] == "blind" and c["status"] == "failed" for c in controls)
        if not bases or self.design.kind != "labelled" or do_clips_differ:
            return False
        target_scores = self.inputs.audited.raw
        base_scores = bases[0].scores.raw
        is_scored = np.isfinite(target_scores + base_scores)
        if not (sample := self.inputs.sample.where(is_scored)).has_both_groups:
            return False
        target = Roc(replace(sample, scores=target_scores[is_scored]))
        base = Roc(replace(sample, scores=base_scores[is_scored]))
        gain = Roc(replace(sample, scores=(target_scores - base_scores)[is_scored]))
        if base.auc - 0.5 <= abs(target.auc - 0.5):
            return False
        return (
            gain.compute_auc_interval(ALPHA / self.design.attack_count)[1] < 1 - MAX_EQUIVALENT_AUC
        )

    def _residualize(self, sample: LabeledScores) -> LabeledScores:
        """Return `sample` minus what the clips' features and the controls predict."""
        inputs = self.inputs
        models = inputs.control_models
        timings = filter(None, (self._impute_median(model.scores.timing) for model in models))
        columns = [control.scores for control in [*self.control_samples, *timings]]
        if inputs.negative_control is not None:
            columns.append(inputs.negative_control[self.mask])
        return residualize_scores(sample, inputs.clip_features[self.mask], np.column_stack(columns))

    def _impute_median(self, row_scores: Floats | None) -> LabeledScores | None:
        """Return the comparable rows with `row_scores`, where NaN becomes the median."""
        if self.sample is None or row_scores is None:
            return None
        scores = row_scores[self.mask]
        is_known: BoolArray = np.isfinite(scores)
        if not self.sample.where(is_known).has_both_groups:
            return None
        return replace(self.sample, scores=np.where(is_known, scores, np.median(scores[is_known])))
