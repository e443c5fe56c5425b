"""Each scorer detects the signal that it is designed for, in synthetic alignments."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tts_audit import Evidence, Match, Rows, create
from tts_audit_standard.scorers.lstm_training import Classifier

ROW_COUNT = 200
IS_MEMBER = np.arange(ROW_COUNT) % 2 == 0


def make_rows(
    scorer, seed, *, gain=0.0, noise_scale=1.0, jitter_scale=1.0, with_base=True, labels=np.nan
):
    """Return rows whose base similarity varies widely and equals their only covariate.

    For members, `gain` raises the similarity, and `noise_scale` and `jitter_scale` multiply the
    noise in the similarity and in the position.
    """
    rng = np.random.default_rng(seed)
    base_similarities = rng.normal(0.6, 0.06, ROW_COUNT)
    summaries = []

    def make_match(similarity, frame_count, noise=1.0, jitter=1.0):
        shape = (4, 2, frame_count)
        position = np.arange(frame_count) + rng.normal(0, jitter, shape)
        return Match(similarity + rng.normal(0, 0.05 * noise, shape), position)

    for similarity, member in zip(base_similarities, IS_MEMBER, strict=True):
        frame_count = rng.integers(20, 40)
        if member:
            audited = make_match(similarity + gain, frame_count, noise_scale, jitter_scale)
        else:
            audited = make_match(similarity, frame_count)
        base = make_match(similarity, frame_count)
        summaries.append(scorer.summarise([Evidence(audited, [base] if with_base else [])]))
    return Rows(
        summaries,
        base_similarities[:, None],
        np.arange(ROW_COUNT) // 2 % 5,
        labels * np.ones(ROW_COUNT),
    )


def compute_auc(spec, shadow=False, labels=np.nan, **signal):
    """Return the AUC of the scorer `spec` on rows with `signal`, optionally with a `shadow`."""
    scorer = create("scorer", spec)
    shadow_rows = make_rows(scorer, 1, labels=IS_MEMBER, **signal) if shadow else None
    audited_rows = make_rows(scorer, 0, labels=labels, **signal)
    return roc_auc_score(IS_MEMBER, scorer.score(audited_rows, shadow_rows, 0).audited)


def test_calibrated_detects_gain_masked_by_clip_difficulty():
    assert compute_auc("mean", gain=0.02) < 0.7
    assert compute_auc("calibrated", gain=0.02) > 0.85
    assert compute_auc("calibrated", shadow=True, gain=0.02) > 0.95


@pytest.mark.parametrize("signal", [{"gain": 0.03}, {"jitter_scale": 0.7}])
def test_calibrated_without_base_detects_similarity_or_timing_leak(signal):
    labels = np.where(IS_MEMBER, np.nan, 0)
    assert compute_auc("calibrated", with_base=False, labels=labels, **signal) > 0.85


def test_calibrated_detects_timing_leak_with_and_without_shadow():
    assert compute_auc("calibrated", jitter_scale=0.7) > 0.8
    assert compute_auc("calibrated", shadow=True, jitter_scale=0.7) > 0.95


@pytest.mark.parametrize("name", ["calibrated", "lstm"])
def test_scorer_auc_is_chance_without_signal(name):
    assert 0.38 < compute_auc(name, shadow=True) < 0.62


def test_calibrated_ignores_shadow_with_few_speakers():
    scorer = create("scorer", "calibrated")
    audited, shadow = (make_rows(scorer, n, labels=IS_MEMBER, gain=0.02) for n in (0, 1))
    audited = replace(audited, member=np.full(ROW_COUNT, np.nan), sample_weight=0.05)
    shadow = replace(shadow, sample_weight=0.05)
    np.testing.assert_allclose(
        scorer.score(audited, shadow, 0).audited, scorer.score(audited, None, 0).audited
    )


@pytest.mark.parametrize("with_base", [True, False])
def test_calibrated_detects_one_reproduced_span_among_varying_generations(with_base):
    rng, scorer = np.random.default_rng(0), create("scorer", "calibrated")

    def make_evidence(member):
        shape = (10, 2, 200)
        audited, base = (
            rng.normal(0.5, 0.05, shape) + rng.normal(0, 0.04, (10, 1, 1)) for _ in range(2)
        )
        for similarity in audited, base:
            similarity[..., : rng.integers(60)] = 0.9  # Silence matches in every generation.
        if member:
            audited[rng.integers(10), :, 100:150] = 0.85
        position = np.broadcast_to(np.arange(200.0), shape)
        return Evidence(Match(audited, position), [Match(base, position)] if with_base else [])

    evidence = [make_evidence(member) for member in IS_MEMBER]
    rows = Rows(
        [scorer.summarise([item]) for item in evidence],
        np.zeros((ROW_COUNT, 1)),
        np.arange(ROW_COUNT) // 2 % 5,
        np.full(ROW_COUNT, np.nan),
    )
    assert roc_auc_score(IS_MEMBER, [item.raw_score for item in evidence]) < 0.7
    assert roc_auc_score(IS_MEMBER, scorer.score(rows, None, 0).audited) > 0.85


def test_lstm_uses_only_configured_statistics():
    assert compute_auc("lstm", shadow=True, noise_scale=0.6) > 0.95
    assert compute_auc({"name": "lstm", "statistics": "single"}, shadow=True, gain=0.2) > 0.9
    mean_only = {"name": "lstm", "statistics": "mean", "epochs": 3}
    assert compute_auc(mean_only, shadow=True, noise_scale=0.6) < 0.8


# A single network is the harder case, since an ensemble averages the differences.
@pytest.mark.parametrize(
    ("seed", "network_count"),
    [(0, 3), *(pytest.param(seed, 1, marks=pytest.mark.slow) for seed in (1, 2))],
)
def test_lstm_scores_are_robust_to_rounding(seed, network_count):
    scorer = create("scorer", {"name": "lstm", "networks": network_count})
    rng = np.random.default_rng(seed)
    audited, shadow = (make_rows(scorer, seed + n, labels=IS_MEMBER, gain=0.02) for n in (0, 10))

    def perturb_frames(frames):
        changed = rng.random(frames.shape) < 0.02
        return frames + changed * rng.normal(0, 0.01, frames.shape).astype("f2")

    rounded = replace(shadow, summaries=[perturb_frames(frames) for frames in shadow.summaries])
    before, after = (
        scorer.score(audited, shadow_rows, seed).audited for shadow_rows in (shadow, rounded)
    )
    assert (after - before).std() < 0.02 * before.std()


def test_lstm_classifier_matches_equation_9_with_padding():
    torch.manual_seed(0)
    sequences = [torch.randn(length, 3) for length in (9, 2, 5)]
    network = Classifier(torch.cat(sequences), 4)
    torch.nn.init.normal_(network.lstm.weight_hh_l0)
    expected = [
        network.output(network.lstm((s - network.center) / network.scale)[1][0][0])
        for s in sequences
    ]
    torch.testing.assert_close(network.predict([s.numpy() for s in sequences]), torch.cat(expected))
