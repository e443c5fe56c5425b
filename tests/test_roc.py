"""The ROC, the rates and their intervals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, roc_curve

from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.rates import (
    clopper_pearson,
    compute_held_out_accuracy,
    compute_rates,
    find_best_threshold,
)
from tts_audit.statistics.roc import Roc

tied_scores = st.lists(st.integers(0, 12), min_size=1, max_size=40)


def make_sample(members, nonmembers):
    scores = np.array([*members, *nonmembers], float)
    return LabeledScores(scores, np.arange(len(scores)) < len(members), np.zeros(len(scores), int))


def simulate_speakers(rng, shift, speakers=40, clips=15, speaker_std=0.7):
    speaker = np.repeat(np.arange(speakers), clips)
    member = speaker < speakers // 2
    scores = rng.normal(0, speaker_std, speakers)[speaker] + rng.normal(size=len(speaker))
    return LabeledScores(scores + shift * member, member, speaker)


@given(tied_scores, tied_scores, st.sampled_from([0.01, 0.1, 0.25, 0.5]))
def test_rates_equal_scikit_learn(members, nonmembers, fpr):
    sample = make_sample(members, nonmembers)
    roc = Roc(sample)
    fprs, tprs, _ = roc_curve(sample.member, sample.scores, drop_intermediate=False)
    assert roc.auc == pytest.approx(roc_auc_score(sample.member, sample.scores))
    assert roc.compute_tpr(fpr) == pytest.approx(tprs[fprs <= fpr + 1e-12].max())
    threshold, accuracy = find_best_threshold(sample.scores, sample.member)
    assert accuracy == pytest.approx(((1 + tprs - fprs) / 2).max())
    assert accuracy == pytest.approx(
        balanced_accuracy_score(sample.member, sample.scores > threshold)
    )


@given(tied_scores, tied_scores)
def test_intervals_contain_estimate_and_have_width(members, nonmembers):
    rates = compute_rates(make_sample(members, nonmembers), resamples=50)
    for name in ("auc", "tpr_at_1pct_fpr"):
        low, high = rates[f"{name}_interval"]
        assert 0 <= low <= rates[name] <= high <= 1
        assert low < high


def test_resample_equals_speaker_weighted_roc():
    sample = simulate_speakers(np.random.default_rng(0), 1.0)
    resamples = next(sample.iter_resamples(3))
    for speaker_counts, (auc, tpr) in zip(
        resamples, Roc(sample, [0.1]).compute_statistics(resamples), strict=True
    ):
        sample_weight = speaker_counts[sample.speakers]
        fprs, tprs, _ = roc_curve(
            sample.member, sample.scores, sample_weight=sample_weight, drop_intermediate=False
        )
        assert auc == pytest.approx(
            roc_auc_score(sample.member, sample.scores, sample_weight=sample_weight)
        )
        assert tpr == pytest.approx(tprs[fprs <= 0.1 + 1e-9].max())


def test_intervals_cover_true_rates_with_speaker_effects():
    rng, total_std, shift = np.random.default_rng(1), np.hypot(1, 0.7), 1.5
    true_auc = stats.norm.cdf(shift / total_std / np.sqrt(2))
    true_tpr = stats.norm.sf(stats.norm.isf(0.01) - shift / total_std)
    rates = [compute_rates(simulate_speakers(rng, shift), resamples=200) for _ in range(200)]
    for name, expected in (("auc", true_auc), ("tpr_at_1pct_fpr", true_tpr)):
        assert (
            np.mean(
                [r[f"{name}_interval"][0] <= expected <= r[f"{name}_interval"][1] for r in rates]
            )
            >= stats.binom.ppf(0.01, 200, 0.95) / 200
        )
    assert np.mean([np.ptp(r["auc_interval"]) for r in rates]) < 0.2


def test_few_speakers_are_resampled_by_recording():
    rng = np.random.default_rng(2)
    assert compute_rates(simulate_speakers(rng, 1, speakers=4))["resampled"] == "recordings"
    assert compute_rates(simulate_speakers(rng, 1, speakers=10))["resampled"] == "speakers"


def test_held_out_accuracy_is_unbiased():
    rng = np.random.default_rng(3)
    samples = [simulate_speakers(rng, 0, clips=2) for _ in range(60)]
    assert np.mean([find_best_threshold(s.scores, s.member)[1] for s in samples]) > 0.56
    assert np.mean([compute_held_out_accuracy(s)[0] for s in samples]) == pytest.approx(
        0.5, abs=0.03
    )


def test_folds_keep_speakers_whole():
    sample = simulate_speakers(np.random.default_rng(4), 0)
    assert len(set(zip(sample.speakers, sample.assign_folds(), strict=True))) == 40
    assert len(set(sample.assign_folds())) == 5


@pytest.mark.parametrize("alpha", [0.05, 0.2])
def test_clopper_pearson_bounds_have_half_alpha_tails(alpha):
    low, high = clopper_pearson(3, 20, alpha)
    assert stats.binom.sf(2, 20, low) == pytest.approx(alpha / 2)
    assert stats.binom.cdf(3, 20, high) == pytest.approx(alpha / 2)
    edge = (alpha / 2) ** (1 / 20)
    assert clopper_pearson(0, 20, alpha) == pytest.approx((0, 1 - edge))
    assert clopper_pearson(20, 20, alpha) == pytest.approx((edge, 1))
