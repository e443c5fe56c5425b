"""Standardization and regression for the calibrated scorer."""

from collections.abc import Sequence

import numpy as np

from tts_audit import Floats, Rows
from tts_audit_standard.scorers.speakers import center_by_speaker

MIN_ROWS_PER_REGRESSOR = 2
RIDGE_PENALTY = 10


def standardize(values: Floats, baseline: Floats | None = None) -> Floats:
    """Return the z-scores of `values`, by the column means and deviations of `baseline`.

    `baseline` defaults to `values`. A column that is constant in `baseline` becomes 0.
    """
    baseline = values if baseline is None else baseline
    mean = baseline.mean(0, dtype=np.float64)
    std = baseline.std(0, dtype=np.float64)
    return (values - mean) / np.where(std > 1e-6, std, np.inf)


def weight_by_length(scores: Floats, lengths: Floats) -> Floats:
    """Return the centered `scores` times `sqrt(lengths)`, standardized.

    A mean over a short clip has a higher variance, so it reaches extreme values by chance.
    """
    return standardize((scores - scores.mean()) * np.sqrt(lengths))


def regress_within_speakers(gains: Floats, difficulty: Floats, rows: Rows) -> Floats:
    """Return the standardized residuals of a ridge regression of `gains` on `difficulty`.

    Fine-tuning helps difficult clips more in some models, and less in others. The slopes are
    fitted within speakers, so that a difference between the groups' speakers is not removed.
    """
    regressors = standardize(difficulty)
    centered = center_by_speaker(regressors, rows.speakers)
    penalty = RIDGE_PENALTY / rows.sample_weight * np.eye(centered.shape[1])
    slopes = np.linalg.solve(centered.T @ centered + penalty, centered.T @ gains)
    return standardize(gains - regressors @ slopes)


def compute_residuals(features: Floats, difficulty: Sequence[Floats], rows: Rows) -> Floats:
    """Return the standardized residuals `[rows, features]` of a ridge regression of `features`.

    The regressors are `rows.covariates` and `difficulty`. The regression is fitted on the known
    non-members, whose own scores the core discards. If none is known, it is cross-fitted over
    `rows.folds`. With constant regressors or too few rows, the result is `features`, standardized.
    """
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit

    regressors = standardize(np.column_stack([rows.covariates, *difficulty]))
    result = standardize(features)
    if not regressors.any():
        return result
    nonmember_indices = np.flatnonzero(rows.member == 0)
    if len(nonmember_indices):
        splits = [(nonmember_indices, np.arange(len(features)))]
    else:
        splits = list(PredefinedSplit(rows.folds).split())

    effective_row_count = rows.sample_weight * min(len(train) for train, _ in splits)
    if effective_row_count < MIN_ROWS_PER_REGRESSOR * regressors.shape[1]:
        return result

    # `cross_val_predict` does not return the training residuals, which set the scale here.
    for train, test in splits:
        model = Ridge(RIDGE_PENALTY / rows.sample_weight).fit(regressors[train], features[train])
        residuals = features - model.predict(regressors).reshape(features.shape)
        # On the scale of the training residuals, a leak in one feature can outweigh the others.
        result[test] = standardize(residuals[test], baseline=residuals[train])
    return result
