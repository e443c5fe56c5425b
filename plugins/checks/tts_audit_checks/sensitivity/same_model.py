"""Checks that the audited model is not the base or a reference, at any precision."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from tts_audit import Audio, Backend, Clip, ScoredLosses, ValidityIssue, View
from tts_audit.data import GROUP_NAMES
from tts_audit.pipeline import MeasurementReader, Role, Session, Trial, is_opaque
from tts_audit_checks.sensitivity.groups import group_clips, sample_clips
from tts_audit_checks.sensitivity.spectrograms import correlate_spectrograms
from tts_audit_checks.sensitivity.weights import have_same_weights

MIN_COPY_CORRELATION = 0.99
MAX_RELATIVE_LOSS_GAP = 1e-6

SAME_MODEL = (
    "The {role} {evidence}, so it is that model or a copy of it. Point `target` at the fine-tuned "
    "weights."
)
SAME_FINGERPRINT = "gives exactly the output of the {other}"
SAME_WEIGHTS = "has the weights of the {other}, up to rounding to 16 bits"
SAME_OUTPUTS = "gives the same output as the {other}, up to rounding"
SAME_LOSSES = "The losses equal the base model's. Give those of the fine-tuned model."
CONSTANT_LOSSES = "Every clip has the same loss. Give each clip's own loss, and not a batch's mean."


def check_same_model(session: Session, trial: Trial, other: Role) -> ValidityIssue | None:
    """Return an issue if `trial`'s audited model is a copy of the model in the role `other`."""
    if not (evidence := _find_copy_evidence(session, trial, other)):
        return None
    evidence = evidence.format(other="base" if other is trial.variant.base else "reference")
    message = SAME_MODEL.format(role=trial.audited.role.name, evidence=evidence)
    return ValidityIssue("same_model", "clean", message)


def check_same_losses(losses: ScoredLosses) -> ValidityIssue | None:
    """Return an issue if `losses` are the base's, or are the same for every clip."""
    scores, base_scores = losses.raw_scores, losses.base_raw_scores
    if base_scores is not None and np.allclose(scores, base_scores, MAX_RELATIVE_LOSS_GAP, 0):
        return ValidityIssue("same_model", "clean", SAME_LOSSES)
    if np.allclose(scores, scores[0], MAX_RELATIVE_LOSS_GAP, 0):
        return ValidityIssue("constant_output", "clean", CONSTANT_LOSSES)
    return None


def _find_copy_evidence(session: Session, trial: Trial, other: Role) -> str | None:
    """Return the message template for the first comparison that shows a copy."""
    role = trial.audited.role
    if _have_same_fingerprint(session, role, other):
        return SAME_FINGERPRINT
    same_weights: bool | None = False
    if isinstance(role.source, Backend):  # A fine-tune that the audit made is never rounded.
        first, second = session.models[role], session.models[other]
        same_weights = have_same_weights(first, second, session)
    if same_weights:
        return SAME_WEIGHTS
    # Outputs can't tell a very light fine-tune from rounding, so weights that differ overrule them.
    allow_rounding = same_weights is None
    return SAME_OUTPUTS if _have_same_outputs(session, trial, other, allow_rounding) else None


def _have_same_fingerprint(session: Session, role: Role, other: Role) -> bool:
    first = session.models[role].backend
    second = session.models[other].backend
    get_fingerprint = session.get_fingerprint
    return first == second or (
        not is_opaque(first) and get_fingerprint(first) == get_fingerprint(second)
    )


def _have_same_outputs(session: Session, trial: Trial, other: Role, allow_rounding: bool) -> bool:
    """Return whether the audited model of `trial` and `other` give the same outputs.

    Every clip is compared until one differs, since a fine-tune may differ on only a few.
    """
    if not isinstance(trial.primary_source, View):
        matches = _match_losses(session, trial, other)
        return next(matches, False) and all(matches)
    load_pairs = partial(_load_pairs, session, trial.audited.role, other, trial.primary_source)
    groups = group_clips(trial.audited.rows)
    matches = (first.equals(second) for first, second in load_pairs(chain(*groups.values())))
    if next(matches, False) and all(matches):
        return True
    if not allow_rounding:
        return False
    # Rounding changes a few generations a lot, in either group, and most of them hardly or not.
    for clips in groups.values():
        pairs = load_pairs(sample_clips(clips, session.seed))
        correlations = [correlate_spectrograms(first, second) for first, second in pairs]
        if not correlations or np.median(correlations) < MIN_COPY_CORRELATION:
            return False
    nonmember_pairs = load_pairs(groups.get(GROUP_NAMES[False], ()))
    return any(not first.equals(second) for first, second in nonmember_pairs)


def _load_pairs(
    session: Session, role: Role, other: Role, view: View, clips: Iterable[Clip]
) -> Iterator[tuple[Audio, Audio]]:
    """Yield both models' generations for the first seed, for each of `clips` that has both."""
    for clip in clips:
        first = session.load_generation(role, view.query, clip)
        second = session.load_generation(other, view.query, clip)
        if isinstance(first, Audio) and isinstance(second, Audio):
            yield first, second


def _match_losses(session: Session, trial: Trial, other: Role) -> Iterator[bool]:
    """Yield, for each row, whether both models have the same loss."""
    rows = trial.audited.rows
    first, second = (
        MeasurementReader(session, trial.attack, trial.primary_source, role.use(), rows)
        for role in (trial.audited.role, other)
    )
    for row in rows:
        relative_gap = first.read_raw_score(row) / (second.read_raw_score(row) or 1) - 1
        if np.isfinite(relative_gap):
            yield abs(relative_gap) < MAX_RELATIVE_LOSS_GAP
