"""Calibrated scores from generations, with or without a classifier trained on a shadow.

Members and non-members go through the same computation, and no row is scored by a model that was
fitted on its label. Their ranks are therefore valid p-values.
"""

from dataclasses import replace

import numpy as np

from tts_audit import Floats, Rows
from tts_audit_standard.scorers.calibration import (
    compute_residuals,
    regress_within_speakers,
    standardize,
    weight_by_length,
)
from tts_audit_standard.scorers.distances import CLIP_DISTANCE, FRAME_DISTANCE, SPAN_DISTANCE
from tts_audit_standard.scorers.speakers import remove_speaker_offsets

DISTANCE_COLUMNS, TIMING_COLUMNS, SPAN_COLUMNS = [0, 1, 3, 4], [5, 6, 7, 8], [2, 9]
"""Indices into the result of `_pool_layers`. The variation between seeds counts as timing."""
MIN_SHADOW_SPEAKERS = 30
"""On many draws from fewer speakers, the classifier overfits to those speakers."""
INVERSE_PENALTIES = (0.003, 0.03, 0.3)
CLASSIFIER_FRACTIONS = (1.0, 0.7, 0.0)
"""Of the final score. With a small shadow, the score without a classifier is the better one."""


def score_without_shadow(rows: Rows) -> Floats:
    """Return by how much each of `rows` matches better than covariates and other models predict."""
    layers: np.ndarray = np.stack(rows.summaries)
    other_models = np.concatenate([layers["references"], layers["unrelated"]], 2)
    difficulty = [_pool_layers(model, layers) for model in np.moveaxis(other_models, 2, 0)]
    gains = _pool_layers(layers["audited"] - layers["expected"], layers)
    if layers["references"].size:
        regressors = np.column_stack([rows.covariates, *difficulty])
        residuals = regress_within_speakers(gains, regressors, rows)
    else:
        residuals = compute_residuals(gains, difficulty, rows)

    # Timing tells of a recording, and not of a voice.
    is_speaker_level = rows.sample_weight < 1
    typical_columns = DISTANCE_COLUMNS if is_speaker_level else DISTANCE_COLUMNS + TIMING_COLUMNS
    typical_scores = standardize(residuals[:, typical_columns].mean(1))
    span_scores = standardize(residuals[:, SPAN_COLUMNS].mean(1))
    span_fraction = _compute_seed_fraction(layers)
    return _finalize_scores(
        (1 - span_fraction) * typical_scores + span_fraction * span_scores, rows
    )


def has_enough_shadow_data(shadow: Rows) -> bool:
    """Return whether `shadow` has enough speakers, and both classes in each training split."""
    from sklearn.model_selection import PredefinedSplit

    splits = PredefinedSplit(shadow.folds).split()
    has_both_classes = all(len(set(shadow.member[train])) == 2 for train, _ in splits)
    has_independent_rows = shadow.sample_weight == 1
    speaker_count = shadow.sample_weight * len(shadow.member)
    return has_both_classes and (has_independent_rows or speaker_count >= MIN_SHADOW_SPEAKERS)


def score_with_shadow(audited: Rows, shadow: Rows) -> tuple[Floats, Floats]:
    """Return the scores of `audited`, and the cross-fitted scores of `shadow`.

    A score blends a logistic regression, trained on `shadow`, with `score_without_shadow`. The
    penalty and the blend maximize the AUC on held-out shadow speakers.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    shadow_inputs = _build_classifier_inputs(shadow)
    scaled_inputs = standardize(shadow_inputs)
    labels = shadow.member.astype(bool)
    unlabeled_shadow = replace(shadow, member=np.full(len(labels), np.nan))
    untrained_scores = score_without_shadow(unlabeled_shadow)
    model = LogisticRegression(class_weight="balanced", max_iter=1000)

    candidates: dict[tuple[float, float], Floats] = {}
    for inverse_penalty in INVERSE_PENALTIES:
        # A constant `sample_weight` equals the option `C`, which scikit-learn 1.10 renames.
        logits = cross_val_predict(
            model,
            scaled_inputs,
            labels,
            cv=PredefinedSplit(shadow.folds),
            method="decision_function",
            params={"sample_weight": inverse_penalty},
        )
        trained_scores = _finalize_scores(logits, shadow)
        for fraction in CLASSIFIER_FRACTIONS:
            blend = fraction * trained_scores + (1 - fraction) * untrained_scores
            candidates[inverse_penalty, fraction] = blend

    best = max(candidates, key=lambda key: roc_auc_score(labels, candidates[key]))
    inverse_penalty, fraction = best
    model.fit(scaled_inputs, labels, sample_weight=inverse_penalty)
    audited_inputs = standardize(_build_classifier_inputs(audited), baseline=shadow_inputs)
    logits = model.decision_function(audited_inputs)
    trained_scores = _finalize_scores(logits, audited)
    scores = fraction * trained_scores + (1 - fraction) * score_without_shadow(audited)
    return scores, candidates[best]


def _compute_seed_fraction(layers: np.ndarray) -> float:
    """Return the fraction of a generation's standard deviation that is due to its seed.

    It is the weight of the best span. Where seeds hardly matter, that span is only noise.
    """
    seed_variances = layers["seed_variance"].mean(0)
    row_variances = layers["audited"][..., FRAME_DISTANCE].var(0)
    fractions = seed_variances / (seed_variances + row_variances + 1e-12)
    return float(np.sqrt(np.average(fractions, weights=layers["coefficient"][0])))


def _pool_layers(distances: Floats, layers: np.ndarray) -> Floats:
    """Return `[rows, 10]`: the standardized `distances`, negated and pooled over `layers`.

    The first three columns are the frame, clip and span distances, with equal coefficients for all
    views. The other seven are all features of the view that gives the timing.
    """
    scaled = standardize(distances)
    coefficients = layers["coefficient"][0]
    shared_features = scaled[..., [FRAME_DISTANCE, CLIP_DISTANCE, SPAN_DISTANCE]]
    all_views = np.einsum("rlm,l->rm", shared_features, coefficients)
    timing_view = np.einsum("rlm,l->rm", scaled, coefficients * layers["has_timing"][0])
    return -np.hstack([all_views, timing_view])


def _build_classifier_inputs(rows: Rows) -> Floats:
    """Return `[rows, inputs]`: gains over the reference models, their distances, and covariates."""
    layers: np.ndarray = np.stack(rows.summaries)
    gains = layers["references"].mean(2) - layers["audited"]
    parts = [gains, layers["references"], rows.covariates]
    return np.hstack([part.reshape(len(layers), -1) for part in parts])


def _finalize_scores(scores: Floats, rows: Rows) -> Floats:
    """Return `scores` without the speakers' offsets, weighted by the frame counts of `rows`."""
    frame_counts = np.array([layers["frame_count"].max() for layers in rows.summaries])
    return weight_by_length(remove_speaker_offsets(scores, rows.speakers), frame_counts)
