"""Scoring: gives each trial's evidence to its scorer."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tts_audit.api.attack import Floats, Rows, Scorer, Scores
from tts_audit.api.errors import AuditError
from tts_audit.api.hashing import compute_code_hash, compute_digest, content_hash
from tts_audit.data.cohort import Row, to_labeled_scores
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.plan.trials import Trial, TrialSplit
from tts_audit.pipeline.score.cross_fitting import (
    assign_cross_fitting_folds,
    assign_unlabeled_folds,
    build_row_speakers,
    cross_fit_scores,
    renumber_by_appearance,
)
from tts_audit.pipeline.score.evidence import Layers, count_failures, iter_evidence, summarize_rows
from tts_audit.pipeline.state import Checkpoints, TrialScores
from tts_audit.runtime.disk_spill import load_spilled
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.roc import Roc
from tts_audit.training.finetune_jobs import FinetuneSpec


def score_trial(
    session: Session, checkpoints: Checkpoints, trial: Trial, is_blind: bool = False
) -> TrialScores:
    """Return the scores of `trial`. Scores that select queries need `is_blind`, to hide labels."""
    attack, shadow_summaries = trial.attack, None
    layers: Layers = attack.layers
    if trial.shadow:
        shadow = _drop_untrained_members(trial.shadow, trial, checkpoints)
        if attack.top_layers and attack.uses_generations:
            layers = _select_top_layers(session, trial, shadow)
        if attack.scorer.needs.shadow != "never":
            shadow_summaries = summarize_rows(session, trial, shadow, layers)
    audited = _drop_untrained_members(trial.audited, trial, checkpoints)
    summaries = summarize_rows(session, trial, audited, layers)
    scores = score_summaries(session, trial, summaries, shadow_summaries, is_blind)
    failures = count_failures(session, trial, audited.rows, summaries)
    return replace(scores, failures=failures, layers=layers)


def score_summaries(
    session: Session,
    trial: Trial,
    summaries: Mapping[Row, Any],
    shadow_summaries: Mapping[Row, Any] | None = None,
    is_blind: bool = False,
) -> TrialScores:
    """Score `summaries` with the trial's scorer, which may be fitted on `shadow_summaries`.

    With `is_blind`, no label is read, and the returned rows are in content order.
    """
    rows = sorted(summaries, key=_get_content_key) if is_blind else list(summaries)
    sample = _label_rows(session, trial, rows)
    if not (len(rows) > 1 if is_blind else sample.has_both_groups):
        return TrialScores([], _label_rows(session, trial, []), "nothing to score")

    # The rows arrive group by group, so their order would reveal the labels.
    order = np.array(sorted(range(len(rows)), key=lambda index: _get_content_key(rows[index])))
    sorted_rows = [rows[index] for index in order]
    sorted_sample = _label_rows(session, trial, sorted_rows)
    has_base = all(evidence.references for evidence in trial.audited.sources.values())
    if is_blind:
        folds = assign_unlabeled_folds(sorted_sample)
    elif has_base:
        folds = renumber_by_appearance(sample.assign_speaker_folds()[order])
    else:
        folds = assign_cross_fitting_folds(sorted_sample)
    audited = Rows(
        load_spilled(summaries[row] for row in sorted_rows),
        _compute_covariates(sorted_rows),
        folds,
        np.full(len(rows), np.nan),
        1 / trial.attack.draws if sample.is_speaker_level else 1,
        None if is_blind else build_row_speakers(sorted_sample),
    )

    scorer, shadow_sample = trial.attack.scorer, None
    if shadow_summaries is None:
        scores = score_without_shadow(scorer, audited, sorted_sample, has_base or is_blind)
    else:
        scores, shadow_sample = _score_with_shadow(session, trial, audited, shadow_summaries)
    sample = replace(sample, scores=scores.audited[order.argsort()])
    return TrialScores(rows, sample, scores.method, shadow_sample)


def score_without_shadow(
    scorer: Scorer, rows: Rows, sample: LabeledScores, hides_labels: bool
) -> Scores:
    """Return the scores of `rows`. Unless `hides_labels`, cross-fit on the labels in `sample`."""
    call_scorer = partial(_call_scorer, scorer, shadow=None, seed=sample.seed)
    if hides_labels:
        return call_scorer(rows)
    return cross_fit_scores(call_scorer, rows, ~sample.member, sample.seed)


def _score_with_shadow(
    session: Session, trial: Trial, audited: Rows, summaries: Mapping[Row, Any]
) -> tuple[Scores, LabeledScores | None]:
    """Return the scores of `audited`, and the shadow's own if the scorer gives them.

    They are cached, since a scorer that is fitted on a shadow may be slow.
    """
    scorer, sample = trial.attack.scorer, _label_rows(session, trial, list(summaries))
    if not sample.has_both_groups:
        raise AuditError(
            "The shadow model gave nothing usable for one of its groups. Check `base` and "
            "`finetune`.",
            code="shadow_unusable",
        )
    shadow = Rows(
        load_spilled(summaries.values()),
        _compute_covariates(list(summaries)),
        sample.assign_folds(),
        sample.member.astype(float),
        audited.sample_weight,
        build_row_speakers(sample),
    )
    input_hashes = [*_hash_rows(audited), *_hash_rows(shadow)]
    key = compute_digest(
        scorer.fingerprint(), compute_code_hash(scorer), input_hashes, session.seed
    )
    if entry := session.store.get("scores", key):
        scores = Scores(**entry)
    else:
        scores = _call_scorer(scorer, audited, shadow, session.seed)
        session.store.put("scores", key, vars(scores))
    return scores, None if scores.shadow is None else replace(sample, scores=scores.shadow)


def _call_scorer(scorer: Scorer, audited: Rows, shadow: Rows | None, seed: int) -> Scores:
    scores = scorer.score(audited, shadow, seed)
    scores = replace(scores, audited=np.asarray(scores.audited, float))
    if scores.audited.shape != audited.member.shape or not np.isfinite(scores.audited).all():
        raise AuditError(
            f"The scorer {scorer.name!r} must give one finite score for each row.",
            code="contract_violation",
        )
    return scores


def _drop_untrained_members(
    split: TrialSplit, trial: Trial, checkpoints: Checkpoints
) -> TrialSplit:
    """Return `split` without the members that the trainer rejected, which fit neither group."""
    if not isinstance(spec := split.role.source, FinetuneSpec):
        return split
    trained_keys = checkpoints[spec].trained
    trained_speakers = {clip.record.speaker for clip in spec.clips if clip.key in trained_keys}

    def was_trained(row: Row) -> bool:
        if trial.attack.level == "record":
            return row.clips[0].key in trained_keys
        return row.speaker in trained_speakers

    return replace(split, rows=[row for row in split.rows if not row.member or was_trained(row)])


def _select_top_layers(session: Session, trial: Trial, shadow: TrialSplit) -> list[int]:
    """Return the `top_layers` layers whose mean similarity has the highest AUC on `shadow`."""
    candidates = trial.attack.layers
    layer_means = {
        row: evidence[0].audited.similarity.mean((0, 2))
        for row, evidence in iter_evidence(session, trial, shadow, candidates)
    }
    sample = _label_rows(session, trial, list(layer_means))
    by_layer = np.array(list(layer_means.values()), float).T
    aucs = [Roc(replace(sample, scores=scores)).auc for scores in by_layer]
    best_indices = np.argsort(aucs)[::-1][: trial.attack.top_layers].tolist()
    return [candidates[index] if candidates else index for index in best_indices]


def _get_content_key(row: Row) -> list[str]:
    return [clip.key for clip in row.clips]


def _label_rows(session: Session, trial: Trial, rows: list[Row]) -> LabeledScores:
    return to_labeled_scores(rows, None, trial.attack.level == "speaker", session.seed)


def _compute_covariates(rows: Sequence[Row]) -> Floats:
    return np.array([np.mean([clip.covariates for clip in row.clips], 0) for row in rows])


def _hash_rows(rows: Rows) -> list[str]:
    values = chain(rows.summaries, [rows.covariates, rows.folds, rows.member, rows.speakers])
    return [content_hash(pickle.dumps(value)) for value in values]
