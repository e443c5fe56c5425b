"""The calibrated scorer on synthetic losses, and its calibration of speakers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from tts_audit import Evidence, Rows, create, evaluate_losses
from tts_audit.pipeline.score.cross_fitting import build_row_speakers
from tts_audit.statistics import LabeledScores
from tts_audit_standard.scorers.speakers import remove_speaker_offsets

ROW_COUNT = 1000
IS_MEMBER = np.arange(ROW_COUNT) % 2 == 0
SPEAKERS = np.repeat(np.arange(5), [400, 300, 160, 100, 40])


def build_speakers(is_member, speakers=SPEAKERS):
    return build_row_speakers(LabeledScores(np.zeros(len(speakers)), is_member, speakers))


def score_losses(losses, base_losses, row_speakers=None):
    """Return the scores of the arrays `losses` and `base_losses`, `[rows, parts]`."""
    scorer = create("scorer", "calibrated")
    summaries = []
    for row in zip(losses, base_losses, strict=True):
        audited, base = (dict(enumerate(values[:, None])) for values in row)
        summaries.append(scorer.summarise([Evidence(audited, [base])]))
    folds, labels = np.arange(len(losses)) % 5, np.full(len(losses), np.nan)
    rows = Rows(summaries, np.zeros((len(losses), 1)), folds, labels, speakers=row_speakers)
    return scorer.score(rows, None, 0).audited


@pytest.mark.parametrize("slope", [-0.5, 0, 0.5])
def test_score_is_independent_of_how_gain_varies_with_difficulty(slope):
    rng = np.random.default_rng(0)
    difficulty = rng.normal(0, 0.2, ROW_COUNT)
    signal = 0.02 * IS_MEMBER + rng.normal(0, 0.01, ROW_COUNT)
    log_losses = difficulty - slope * difficulty - signal
    scores = score_losses(np.exp(log_losses)[:, None], np.exp(difficulty)[:, None])
    assert roc_auc_score(IS_MEMBER, scores) > roc_auc_score(IS_MEMBER, signal) - 0.01


def test_duplicated_part_does_not_outweigh_independent_part():
    gains = 0.01 * (IS_MEMBER[:, None] + np.random.default_rng(0).normal(size=(ROW_COUNT, 2)))
    losses = 1 - gains[:, [0, 0, 0, 0, 1]]
    scores = score_losses(losses, np.ones_like(losses))
    assert np.corrcoef(scores, gains.sum(1))[0, 1] > 0.99


def test_unchanged_part_is_ignored():
    gains = 0.01 * (IS_MEMBER + np.random.default_rng(0).normal(size=ROW_COUNT))
    losses = np.column_stack([1 - gains, np.ones(ROW_COUNT)])
    assert np.corrcoef(score_losses(losses, np.ones_like(losses)), gains)[0, 1] > 0.999


def test_leak_between_speakers_survives_difference_in_base_loss():
    """The members' speakers are easier for the base, so a pooled slope would absorb their gain."""
    rng, is_member = np.random.default_rng(0), SPEAKERS < 2
    base_losses = 2 - 0.5 * is_member + rng.normal(0, 0.05, ROW_COUNT)
    losses = base_losses * (1 - 0.05 * is_member + rng.normal(0, 0.01, ROW_COUNT))
    scores = score_losses(losses[:, None], base_losses[:, None], build_speakers(is_member))
    assert roc_auc_score(is_member, scores) > 0.99


@pytest.mark.parametrize("has_base", [True, False])
def test_one_speakers_nonmembers_do_not_set_threshold(has_base):
    rng = np.random.default_rng(0)
    losses = 1 - 0.01 * (4 * IS_MEMBER + 6 * (SPEAKERS == 4) + rng.normal(size=ROW_COUNT))
    options = {"randomized": True}
    if has_base:
        base_losses = np.ones(ROW_COUNT // 2)
        options |= {"member_base_losses": base_losses, "nonmember_base_losses": base_losses}
    names = {"member_speakers": SPEAKERS[IS_MEMBER], "nonmember_speakers": SPEAKERS[~IS_MEMBER]}
    unnamed, named = (
        evaluate_losses(losses[IS_MEMBER], losses[~IS_MEMBER], **options, **speakers)
        for speakers in ({}, names)
    )
    assert unnamed["tpr_at_1pct_fpr"] < 0.1
    assert named["tpr_at_1pct_fpr"] > 0.85  # It is 0.95 for normal scores 4 deviations apart.


@pytest.mark.parametrize("nonmember_count", [0, 1])
def test_memorized_speaker_is_not_calibrated_away(nonmember_count):
    speakers, clip_indices = np.divmod(np.arange(400), 20)
    is_member = clip_indices >= np.where(speakers == 0, nonmember_count, 4)
    is_memorized = is_member & (speakers == 0)
    scores = np.random.default_rng(0).normal(size=400) + 10 * is_memorized
    calibrated = remove_speaker_offsets(scores, build_speakers(is_member, speakers))
    assert calibrated[is_memorized].min() > calibrated[~is_member].max()


def test_untrained_speakers_stay_below_trained_speakers():
    speakers = np.repeat(np.arange(20), 50)
    is_trained = speakers < 10
    scores = np.random.default_rng(0).normal(size=ROW_COUNT) + 8 * is_trained + speakers % 3
    calibrated = remove_speaker_offsets(scores, build_speakers(IS_MEMBER & is_trained, speakers))
    assert roc_auc_score(is_trained, calibrated) > 0.999


@given(st.lists(st.integers(1, 25), min_size=1, max_size=8), st.integers(0, 1000))
def test_calibration_is_invariant_to_permuted_labels_and_keeps_order(sizes, seed):
    rng, speakers = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    is_member = rng.random(len(speakers)) < 0.5
    scores = rng.normal(size=len(speakers)) + rng.normal(0, 3, len(sizes))[speakers]
    permutation = np.lexsort([rng.random(len(speakers)), speakers])
    first, second = (
        remove_speaker_offsets(scores, build_speakers(labels, speakers))
        for labels in (is_member, is_member[permutation])
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(np.lexsort([first, speakers]), np.lexsort([scores, speakers]))
