"""Computes the blind control's scores, and the status of each control."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tts_audit import Floats
from tts_audit.decision import MAX_EQUIVALENT_AUC
from tts_audit.results import Control
from tts_audit.statistics import (
    ALPHA,
    MIN_SPEAKER_COUNT,
    BoolArray,
    LabeledScores,
    Roc,
    select_design,
    standardize,
)

CONTROL_SUBJECTS = {
    "base": "The base model",
    "reference": "A reference model",
    "blind": "A classifier that sees only the clips",
}


@dataclass(frozen=True, eq=False)
class ControlScores:
    """Scores that do not depend on the audited model. `sample` is None if the control can't run."""

    name: Literal["base", "reference", "blind"]
    level: str
    chain: str
    sample: LabeledScores | None


def find_comparable_rows(sample: LabeledScores, is_claim: bool) -> BoolArray | None:
    """Return a mask of the rows of `sample` to run controls on.

    It is None for a few speakers against a cohort, who differ from it by identity alone.
    """
    if not is_claim:
        return np.ones_like(sample.member)
    design = select_design(sample)
    if design.is_between_speakers and not sample.where(design.rows).is_clustered_by_speaker:
        return None
    if sample.is_speaker_level and sample.count_speakers(True) < MIN_SPEAKER_COUNT:
        return None
    return design.rows if design.rows.any() else None


def compute_blind_scores(sample: LabeledScores, features: Floats) -> LabeledScores:
    """Return `sample` with the cross-validated scores of a classifier on the clips' `features`."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit

    standardized = standardize(features)
    inputs = np.hstack([standardized, np.abs(standardized)])
    scores = np.zeros(len(features))
    for train, test in PredefinedSplit(sample.assign_folds()).split():
        # `cross_val_predict` would raise for a fold whose complement lacks a group.
        if len(np.unique(sample.member[train])) == 2:
            model = LogisticRegression(class_weight="balanced", max_iter=500)
            # `sample_weight` sets the penalty, whose option is renamed in scikit-learn 1.10.
            model.fit(inputs[train], sample.member[train], sample_weight=0.3)
            scores[test] = model.decision_function(inputs[test])
    return replace(sample, scores=scores)


def evaluate_controls(controls: list[ControlScores]) -> list[Control]:
    """Return each control's entry for results.json. Those that can run share alpha."""
    alpha = ALPHA / max(sum(scores.sample is not None for scores in controls), 1)
    return [_evaluate_control(scores, alpha) for scores in controls]


def _evaluate_control(scores: ControlScores, alpha: float) -> Control:
    control: Control = {
        "name": scores.name,
        "level": scores.level,
        "chain": scores.chain,
        "status": "skipped",
        "auc": None,
        "auc_interval": None,
        "note": "Too few suspect voices for it. Each is compared with the cohort instead.",
    }
    if (sample := scores.sample) is None:
        return control
    roc, subject = Roc(sample), CONTROL_SUBJECTS[scores.name]
    interval = roc.compute_auc_interval(alpha)
    perfect_roc = Roc(replace(sample, scores=sample.member.astype(float)), resamples=2)
    control.update({"auc": roc.auc, "auc_interval": interval})
    if interval[0] > MAX_EQUIVALENT_AUC:
        control.update({"status": "failed", "note": f"{subject} tells the groups apart."})
    elif perfect_roc.compute_auc_interval(alpha)[0] <= MAX_EQUIVALENT_AUC:
        control["note"] = "The groups are too small for this control to be able to fail."
    else:
        control.update({"status": "passed", "note": f"{subject} was not shown to tell them apart."})
    return control
