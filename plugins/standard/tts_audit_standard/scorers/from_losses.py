"""Calibrated scores from a model's losses."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from tts_audit import Arrays, Evidence, Floats, Rows
from tts_audit_standard.scorers.calibration import (
    compute_residuals,
    regress_within_speakers,
    standardize,
    weight_by_length,
)
from tts_audit_standard.scorers.speakers import remove_speaker_offsets

CORRELATION_PENALTY = 0.3
"""Added to the diagonal of the parts' correlation matrix, whose inverse gives their weights."""


class Baseline(Enum):
    """What the audited model's losses are compared with. The value is shown in the results."""

    SHADOWS = "shadows"
    BASE_MODEL = "the base model"
    REFERENCE_MODELS = "reference models"
    NONMEMBERS = "non-members"


class LossSummary(NamedTuple):
    """The mean loss of each part on one row."""

    audited: Floats
    expected: Floats
    """The mean over the baseline's models. It is empty if there are none."""
    baseline: Baseline


def summarize(evidence: Evidence[Arrays]) -> LossSummary:
    """Return the mean losses in `evidence`, with those of the closest baseline that it has."""
    if evidence.shadows:
        baseline = Baseline.SHADOWS
        baseline_losses = [*evidence.shadows, *evidence.references]
    elif evidence.references:
        baseline = Baseline.BASE_MODEL
        baseline_losses = [*evidence.references]
    else:
        baseline = Baseline.REFERENCE_MODELS
        baseline_losses = [*evidence.unrelated]

    audited = evidence.audited
    parts = [part for part in audited if all(part in other for other in baseline_losses)]
    if not (baseline_losses and parts):
        return LossSummary(_average_parts(audited, [*audited]), np.zeros(0), Baseline.NONMEMBERS)
    expected = np.mean([_average_parts(other, parts) for other in baseline_losses], 0)
    return LossSummary(_average_parts(audited, parts), expected, baseline)


def compute_scores(rows: Rows) -> Floats:
    """Return a standardized score for each of `rows`, whose summaries are `LossSummary`s."""
    audited = np.array([summary.audited for summary in rows.summaries])
    expected = np.array([summary.expected for summary in rows.summaries])
    if expected.size:
        gains = (expected - audited) / (abs(expected) + abs(audited) + 1e-12)
        residuals = regress_within_speakers(gains, _compress(expected), rows)
    else:
        residuals = compute_residuals(-_compress(audited), [], rows)
    scores = remove_speaker_offsets(_combine_parts(residuals), rows.speakers)
    # Much of a loss's variance does not fall with the duration, so that counts by its square root.
    return weight_by_length(scores, np.exp(rows.covariates[:, 0] / 2))


def _average_parts(losses: Arrays, parts: list[str]) -> Floats:
    return np.array([losses[part].mean(dtype=np.float64) for part in parts])


def _compress(losses: Floats) -> Floats:
    """Return `losses` on a logarithmic scale that also takes zero and negative values."""
    return np.arcsinh(100 * losses)


def _combine_parts(residuals: Floats) -> Floats:
    """Return the weighted sum of the columns of `residuals`. Correlated parts share their weight.

    These are the weights of generalized least squares, if a leak shifts all parts equally.
    """
    scaled = standardize(residuals)
    row_count, part_count = scaled.shape
    correlations = scaled.T @ scaled / row_count + CORRELATION_PENALTY * np.eye(part_count)
    weights = np.linalg.solve(correlations, np.ones(part_count))
    return residuals @ np.maximum(weights, 0)
