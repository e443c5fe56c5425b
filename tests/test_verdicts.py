"""The error rates of every kind of verdict, by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tts_audit.statistics import hypothesis_tests
from tts_audit.statistics.epsilon import compute_epsilon_bound
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.roc import Roc
from tts_audit_checks.controls.adjustment import residualize_scores
from tts_audit_checks.controls.evaluation import (
    ControlScores,
    compute_blind_scores,
    evaluate_controls,
)

AUDIT_COUNT = 200
MAX_ERRORS = stats.binom.ppf(0.99, AUDIT_COUNT, 0.05)


def simulate_scores(rng, member, speakers, shift=0.0, speaker_shift=0.0, is_speaker_level=False):
    is_trained_speaker = np.isin(speakers, speakers[member])
    speaker_effects = rng.normal(0, 0.7, speakers.max() + 1)[speakers]
    scores = (
        speaker_effects
        + rng.normal(size=len(member))
        + shift * member
        + speaker_shift * is_trained_speaker
    )
    return LabeledScores(scores, member, speakers, is_speaker_level, int(rng.integers(1000)))


def simulate_paper_split(rng, speakers=40, clip_count=20, **effects):
    speaker = np.repeat(np.arange(speakers), clip_count)
    member = (speaker < speakers // 2) & (np.arange(len(speaker)) % 2 == 0)
    return simulate_scores(rng, member, speaker, **effects)


def simulate_claim(rng, cohort_size=19, clip_count=10, **effects):
    speaker = np.concatenate(
        [np.zeros(clip_count, int), np.repeat(np.arange(1, cohort_size + 1), 20)]
    )
    return simulate_scores(rng, speaker == 0, speaker, **effects)


@given(st.lists(st.floats(0.0001, 1), min_size=1, max_size=30))
def test_reject_fdr_follows_step_up_rule(p_values):
    ranked = enumerate(sorted(p_values), 1)
    passing = [p for rank, p in ranked if p <= 0.05 * rank / len(p_values) + 1e-13]
    expected = np.array(p_values) <= max(passing, default=0)
    assert (hypothesis_tests.reject_fdr(np.array(p_values)) == expected).all()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=20), st.integers(0, 9))
def test_p_value_is_conformal_rank(others, score):
    scores = np.array([score, *others], float)
    p = hypothesis_tests.compute_conformal_p_values(scores, np.arange(len(scores)) > 0)
    assert p[0] == pytest.approx((1 + sum(other >= score for other in others)) / (len(others) + 1))


def test_set_test_matches_scipy_permutation_test():
    scores = np.random.default_rng(0).normal(size=12)
    coefficients = (stats.rankdata(-scores) / 12) ** -0.5
    expected = stats.permutation_test(
        (coefficients[:4], coefficients[4:]), lambda a, _: a.sum(), alternative="greater"
    ).pvalue
    actual = hypothesis_tests.run_set_test(
        LabeledScores(scores, np.arange(12) < 4, np.zeros(12, int))
    )
    assert actual == {
        "p_value": pytest.approx(expected),
        "smallest_p": 1 / 495,
        "permuted": "recordings",
    }


@pytest.mark.parametrize("clip_count", [1, 10])
def test_claim_controls_fpr_for_unused_speaker(clip_count):
    rng = np.random.default_rng(1)
    actual = [
        hypothesis_tests.run_membership_test(
            simulate_claim(rng, clip_count=clip_count), is_claim=True
        )
        for _ in range(AUDIT_COUNT)
    ]
    assert sum(hypothesis_tests.is_significant(f.set_test["p_value"]) for f in actual) <= MAX_ERRORS
    assert sum(f.flagged.any() for f in actual) <= MAX_ERRORS


def test_claim_requires_cohort_of_19_speakers():
    rng = np.random.default_rng(2)
    assert (
        hypothesis_tests.run_membership_test(simulate_claim(rng, 19, shift=6), is_claim=True).count
        == 10
    )
    assert (
        hypothesis_tests.run_membership_test(simulate_claim(rng, 18, shift=6), is_claim=True).count
        == 0
    )


def test_flags_and_epsilon_control_fpr():
    rng = np.random.default_rng(3)
    samples = [simulate_paper_split(rng) for _ in range(AUDIT_COUNT)]
    assert (
        sum(hypothesis_tests.run_membership_test(s, is_claim=False).flagged.any() for s in samples)
        <= MAX_ERRORS
    )
    assert (
        sum(compute_epsilon_bound(s, simulate_paper_split(rng))["lower_bound"] > 0 for s in samples)
        <= MAX_ERRORS
    )


def test_epsilon_is_binomial_bound():
    member = np.arange(1000) < 500
    bound = compute_epsilon_bound(
        LabeledScores(-np.arange(1000.0), member, np.zeros(1000, int)), None
    )
    precision = 0.05 ** (1 / 100)
    assert bound["lower_bound"] == pytest.approx(np.log(precision / (1 - precision)))


def test_speaker_effect_is_not_attributed_to_recordings():
    rng = np.random.default_rng(7)
    findings = [
        hypothesis_tests.run_membership_test(
            simulate_paper_split(rng, speaker_shift=3), is_claim=False
        )
        for _ in range(100)
    ]
    assert sum(actual.recording.any() for actual in findings) <= 10
    sample = simulate_paper_split(rng, shift=5)
    assert (
        hypothesis_tests.run_membership_test(sample, is_claim=False).recording[sample.member].mean()
        > 0.8
    )


def test_blind_control_detects_channel_but_not_speaker_identity():
    rng, speakers = np.random.default_rng(8), np.repeat(np.arange(40), 10)
    sample = simulate_scores(rng, speakers < 20, speakers)
    features = rng.normal(size=(40, 30))[speakers] + rng.normal(0, 0.2, (400, 30))
    controls = [
        ControlScores(
            "blind",
            "record",
            "",
            compute_blind_scores(sample, features + shift * sample.member[:, None]),
        )
        for shift in (0, 1)
    ]
    assert [control["status"] for control in evaluate_controls(controls)] == ["passed", "failed"]


def test_residualize_keeps_a_leak_between_groups_that_do_not_differ():
    member, auc_losses = np.arange(120) < 60, []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(120, 49))
        scores = rng.normal(size=120) + 3 * member
        sample = LabeledScores(scores, member, np.zeros(120, int), seed=seed)
        controls = compute_blind_scores(sample, features).scores[:, None]
        auc_losses.append(Roc(sample).auc - Roc(residualize_scores(sample, features, controls)).auc)
    assert max(auc_losses) < 0.05


@pytest.mark.parametrize(("leak", "expected"), [(0, (0.45, 0.55)), (2, (0.8, 0.95))])
def test_residualize_removes_confound_and_keeps_leak(leak, expected):
    rng, member = np.random.default_rng(9), np.arange(1000) < 500
    features = rng.normal(size=(1000, 30))
    features[:, 0] += member
    scores = 3 * features[:, 0] + leak * member + rng.normal(size=1000)
    sample = LabeledScores(scores, member, np.zeros(1000, int))
    controls = compute_blind_scores(sample, features).scores[:, None]
    assert Roc(sample).auc > 0.7
    assert expected[0] < Roc(residualize_scores(sample, features, controls)).auc < expected[1]


def test_auc_comparison_controls_fpr_and_detects_difference():
    rng = np.random.default_rng(10)

    def simulate_roc(shift):
        member = np.arange(80) < 30
        return Roc(
            LabeledScores(rng.normal(size=80) + shift * member, member, 0 * member), resamples=200
        )

    assert (
        sum(simulate_roc(1).has_higher_auc(simulate_roc(1)) for _ in range(AUDIT_COUNT))
        <= MAX_ERRORS
    )
    assert (
        sum(simulate_roc(3).has_higher_auc(simulate_roc(1)) for _ in range(AUDIT_COUNT))
        > 0.9 * AUDIT_COUNT
    )
