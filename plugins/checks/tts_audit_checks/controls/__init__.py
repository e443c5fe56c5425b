"""The controls, which test whether the groups are separable without the audited model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tts_audit import CheckResults, Floats, ScoredLosses, TrialCheck
from tts_audit.config import get_component_names
from tts_audit.data import Row
from tts_audit.pipeline import (
    MeasurementReader,
    Plan,
    Role,
    ScoredAudit,
    Trial,
    run_work_items,
    score_trial,
)
from tts_audit.statistics import LabeledScores
from tts_audit_checks.controls.confounds import (
    AuditDesign,
    ControlInputs,
    ControlModel,
    ModelScores,
    evaluate_confounds,
)
from tts_audit_checks.timing import get_checking_view, read_timing_score


class ControlsCheck(TrialCheck):
    """Runs the controls and, for groups that the user chose, adjusts the scores for them."""

    def check_audit(self, audit: ScoredAudit) -> CheckResults:
        if not audit.plan.config.controls:
            return CheckResults({})
        design, inputs = get_design(audit.plan), {}
        for trial, scores in audit.scores.items():
            if scores.rows:
                model_scores = read_model_scores(audit, trial)
                negative = None if design.is_randomized else _score_negative_control(audit, trial)
                inputs[trial] = build_control_inputs(
                    trial, scores.rows, scores.sample, model_scores, negative
                )
        return evaluate_confounds(design, inputs)

    def check_losses(self, losses: ScoredLosses) -> CheckResults:
        control_models = []
        if losses.base_raw_scores is not None:
            control_models.append(ControlModel("base", ModelScores(losses.base_raw_scores)))
        audited = ModelScores(losses.raw_scores)
        inputs = ControlInputs(losses.sample, "weights", losses.features, audited, control_models)
        design = AuditDesign("labelled", losses.is_randomized, attack_count=1)
        return evaluate_confounds(design, {losses: inputs})


def get_design(plan: Plan) -> AuditDesign:
    return AuditDesign(plan.kind, plan.cohorts.audited.is_randomized, len(plan.trials))


def read_model_scores(audit: ScoredAudit, trial: Trial) -> dict[Role, ModelScores]:
    """Return the scores of the audited model of `trial`, and of each of its control models."""
    session = audit.session
    scores = audit.scores[trial]
    attack = trial.attack
    usages = [trial.audited_usage, *trial.control_models]
    create_reader = partial(MeasurementReader, session, attack)
    timing_scores = {}
    if attack.uses_generations and not audit.plan.cohorts.audited.is_randomized:
        view = get_checking_view(attack.query)
        clips = dict.fromkeys((clip,) for row in scores.rows for clip in row.clips)
        items = [usage.build_work_item(view, clip) for usage in usages for clip in clips]
        run_work_items(session, items)
        for usage in usages:
            read_score = partial(read_timing_score, create_reader(view, usage))
            timing_scores[usage.role] = np.array([*map(read_score, scores.rows)])

    model_scores = {}
    for usage in usages:
        reader = create_reader(trial.primary_source, usage, trial.audited.rows, scores.layers)
        raw_scores = np.array([reader.read_raw_score(row) for row in scores.rows])
        model_scores[usage.role] = ModelScores(raw_scores, timing_scores.get(usage.role))
    return model_scores


def build_control_inputs(
    trial: Trial,
    rows: Sequence[Row],
    sample: LabeledScores,
    model_scores: Mapping[Role, ModelScores],
    negative_control: Floats | None,
) -> ControlInputs:
    """Return the plain values that the controls of `trial` need. `sample` has those `rows`."""
    source = trial.primary_source
    control_models = [
        ControlModel(
            "base" if role is trial.variant.base else "reference",
            model_scores[role],
            (source, role),
        )
        for role in (usage.role for usage in trial.control_models)
    ]
    clip_features = [
        np.mean([[*clip.covariates, *clip.stats.profile] for clip in row.clips], 0) for row in rows
    ]
    return ControlInputs(
        sample,
        trial.attack.threat,
        np.array(clip_features),
        model_scores[trial.audited.role],
        control_models,
        negative_control,
        rows_key=tuple(rows),
        source_names=get_component_names(source),
        draw_labels=["mixed draws"] if trial.parent else [],
    )


def build_negative_control(trial: Trial) -> Trial | None:
    """Return `trial` with the base as the audited model, if the controls alone don't cover it.

    A score that uses shadows or a second probe may favor a group with no training at all, and the
    base's score then shows that.
    """
    attack, sources = trial.attack, trial.audited.sources
    uses_both_probes = attack.uses_generations and attack.threat == "weights"
    uses_shadows = any(models.shadows for models in sources.values())
    has_base = all(models.base for models in sources.values())
    if not (uses_both_probes or uses_shadows) or not has_base or attack.needs_shadow:
        return None
    swapped = {
        source: replace(models, audited=models.base)
        for source, models in sources.items()
        if models.base
    }
    return replace(trial, audited=replace(trial.audited, sources=swapped), shadow=None)


def _score_negative_control(audit: ScoredAudit, trial: Trial) -> Floats | None:
    if (control := build_negative_control(trial)) is None:
        return None
    control = replace(control, audited=replace(control.audited, rows=audit.scores[trial].rows))
    return score_trial(audit.session, audit.checkpoints, control).sample.scores
