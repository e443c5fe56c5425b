"""The rules of `decide`, tested on arrays."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tts_audit.api.validity import ValidityIssue
from tts_audit.decision.audit import decide
from tts_audit.decision.inputs import AdjustedScores, AttackEvidence, AuditEvidence, Coverage, Limit
from tts_audit.statistics import randomization
from tts_audit.statistics.epsilon import compute_epsilon_bound
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.rates import compute_rates
from tts_audit.statistics.speakers import compute_imbalance_margin, remove_speaker_effects
from tts_audit.statistics.tpr_bounds import TprEstimator


def make_sample(member_count=2000, nonmember_count=1000, speaker_count=20, seed=0):
    """Return scores with no leak, and speakers who are all in both groups."""
    rows = np.arange(member_count + nonmember_count)
    scores = np.random.default_rng(seed).normal(size=len(rows))
    return LabeledScores(scores, rows < member_count, rows % speaker_count)


def make_speaker_level(trained_count, untrained_count, shift, seed=0):
    rng = np.random.default_rng(seed)
    speakers = np.repeat(range(trained_count + untrained_count), 5)
    scores = rng.normal(size=speakers.max() + 1)[speakers] + rng.normal(0, 0.3, len(speakers))
    return LabeledScores(
        scores, speakers < trained_count, speakers, is_speaker_level=True
    ).shift_members(shift)


def add_scores(sample, is_selected, offset):
    return replace(sample, scores=sample.scores + offset * is_selected)


def decide_attacks(*attacks, gate=Limit(), is_randomized=True, **options):  # noqa: B008
    evidence = [a if isinstance(a, AttackEvidence) else AttackEvidence(a) for a in attacks]
    return decide(AuditEvidence(evidence, is_randomized, gate=gate, **options))


def get_outcome(decision):
    return decision.verdict, decision.gate.status, decision.gate.checks[-1].reason


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (make_sample(), ("no leak found", "pass", "under_limit")),
        (make_sample().shift_members(0.25), ("leak", "pass", "under_limit")),
        (make_sample().shift_members(0.68), ("leak", "inconclusive", "spans_limit")),
        (make_sample().shift_members(1.3), ("leak", "fail", "over_limit")),
        (make_sample(40, 20), ("inconclusive", "inconclusive", "spans_limit")),
        (make_sample(50, 50).shift_members(9), ("leak", "fail", "over_limit")),
    ],
)
def test_gate_status_follows_leak_size(sample, expected):
    assert get_outcome(decide_attacks(sample)) == expected


@pytest.mark.parametrize("is_randomized", [True, False])
def test_100_memorized_of_10000_members_fail_gate(is_randomized):
    sample = add_scores(make_sample(10_000, 10_000), np.arange(20_000) < 100, 8)
    decision = decide_attacks(sample, is_randomized=is_randomized)
    assert get_outcome(decision) == ("leak", "fail", "flagged_rows")


def test_outlying_members_block_pass():
    sample = add_scores(make_sample(), np.arange(3000) < 2, 9)
    assert get_outcome(decide_attacks(sample)) == ("inconclusive",) * 2 + ("outlying_members",)
    assert decide_attacks(sample, gate=None).verdict == "inconclusive"


@pytest.mark.parametrize(("outlier_count", "status"), [(1, "pass"), (3, "inconclusive")])
def test_outlier_threshold_is_lower_for_three_members(outlier_count, status):
    sample = make_sample(speaker_count=1)
    scores = sample.scores.copy()
    scores[:outlier_count] = scores[~sample.member].max() + 1.8
    assert decide_attacks(replace(sample, scores=scores)).gate.status == status


def test_strict_limit_requires_enough_nonmembers():
    sample = make_sample(400, 99, speaker_count=1)
    sample = add_scores(sample, np.arange(499) >= 495, 4)
    assert get_outcome(decide_attacks(sample))[1:] == ("inconclusive", "too_few_nonmembers")


def test_one_memorized_speaker_fails_gate():
    sample = make_sample(1200, 600, speaker_count=60)
    sample = add_scores(sample, sample.member & (sample.speakers == 7), 8)
    decision = decide_attacks(sample, gate=Limit(0.3, 0.05))
    assert get_outcome(decision) == ("leak", "fail", "speaker_stands_out")


def test_one_speaker_does_not_determine_threshold():
    sample = make_sample(1000, 1000, speaker_count=25).shift_members(3)
    sample = add_scores(sample, sample.speakers == 0, 12)
    assert compute_rates(sample, resamples=20)["tpr_at_1pct_fpr"] < 0.05
    [check] = decide_attacks(sample).gate.checks
    assert (check.status, check.bounds.estimate > 0.6) == ("fail", True)


def test_extreme_nonmembers_do_not_mask_leak():
    sample = make_sample(1000, 500, speaker_count=1).shift_members(3)
    sample = add_scores(sample, np.arange(1500) >= 1485, 12)
    assert compute_rates(sample, resamples=20)["tpr_at_1pct_fpr"] == 0
    assert get_outcome(decide_attacks(sample)) == ("leak", "fail", "over_limit")


def test_held_out_speaker_is_one_unit():
    sample = make_sample(900, 300, speaker_count=3)
    is_whole = np.arange(1200) >= 1050
    sample = add_scores(
        replace(sample, speakers=np.where(is_whole, 3, sample.speakers)), is_whole, -3
    )
    pooled = compute_rates(sample, resamples=200)
    assert pooled["auc"] > 0.7 > 0.5 > pooled["auc_interval"][0]
    assert decide_attacks(sample, gate=Limit(0.2, 0.05)).verdict == "no leak found"


def test_few_disjoint_speakers_are_inconclusive():
    sample = make_sample(1000, 1000, speaker_count=2)
    sample = replace(sample, speakers=sample.speakers + 2 * sample.member)
    for shift in (0, 2):
        assert get_outcome(decide_attacks(sample.shift_members(shift)))[:2] == ("inconclusive",) * 2


def test_related_recordings_are_one_unit():
    leaking = make_sample(20, 10, speaker_count=1).shift_members(0.5)
    rows = np.repeat(np.arange(30), 20)
    repeated = LabeledScores(leaking.scores[rows], leaking.member[rows], leaking.speakers[rows])
    p_values = [
        next(iter(decide_attacks(sample).attacks.values())).p_value
        for sample in (leaking, replace(repeated, unit_ids=rows), repeated)
    ]
    assert p_values[0] == pytest.approx(p_values[1])
    assert p_values[2] < p_values[1] / 100


@pytest.mark.parametrize(
    ("coverage", "status"),
    [
        (Coverage(lost_members=200), "inconclusive"),
        (Coverage(lost_members=40, lost_nonmembers=20), "pass"),
        (Coverage(withheld_fraction=0.1), "pass"),
        (Coverage(withheld_fraction=0.9), "inconclusive"),
    ],
)
def test_pass_accounts_for_unscored_members(coverage, status):
    assert decide_attacks(AttackEvidence(make_sample(), coverage=coverage)).gate.status == status


@pytest.mark.parametrize("size", [5, 14, 15, 20])
def test_speaker_level_skip_depends_only_on_size(size):
    for shift in (0, 1.1, 5):
        gate = decide_attacks(make_sample(), make_speaker_level(size, size, shift)).gate
        assert (gate.checks[1].status == "skipped") == (size < 15)
    assert gate.status != "pass"


@pytest.mark.parametrize(
    ("blocks", "clean_status", "leaking_status"),
    [
        ("clean", "inconclusive", "fail"),
        ("finding", "pass", "inconclusive"),
        ("both", "inconclusive", "inconclusive"),
    ],
)
def test_validity_issue_blocks_its_verdicts(blocks, clean_status, leaking_status):
    issues = [ValidityIssue("code", blocks, "message")]
    clean, leaking = (
        decide_attacks(AttackEvidence(make_sample().shift_members(shift), issues=issues))
        for shift in (0, 3)
    )
    assert (clean.gate.status, leaking.gate.status) == (clean_status, leaking_status)
    assert (leaking.verdict == "leak") == (blocks == "clean")


def test_adjusted_scores_confirm_finding_and_pass_after_failed_control():
    clean, leaking, rows = make_sample(), make_sample().shift_members(3), np.ones(3000, bool)

    def get_status(raw, adjusted, control_failed):
        attack = AttackEvidence(raw, adjusted=AdjustedScores(rows, adjusted, control_failed))
        return decide_attacks(attack, is_randomized=False).gate.status

    assert get_status(leaking, leaking, False) == "fail"
    assert get_status(leaking, clean, False) == "inconclusive"
    assert get_status(clean, leaking, False) == "pass"
    assert get_status(clean, leaking, True) == "inconclusive"


def test_inverted_scores_do_not_pass():
    [attack] = decide_attacks(make_sample().shift_members(-1)).attacks.values()
    assert (attack.verdict, [issue.code for issue in attack.issues]) == (
        "inconclusive",
        ["inverted_scores"],
    )


def test_endpoint_gate_ignores_weights_but_verdict_does_not():
    weights = AttackEvidence(make_sample().shift_members(3), threat="weights")
    decision = decide_attacks(make_sample(), weights, ships="endpoint")
    assert (decision.gate.status, decision.verdict, decision.qualifier) == (
        "pass",
        "leak",
        "weights_only",
    )


@pytest.mark.parametrize(("cohort_size", "qualifier"), [(19, "weak"), (199, "strong")])
def test_claim_qualifier_follows_p_value(cohort_size, qualifier):
    speakers = np.arange(cohort_size + 1)
    sample = LabeledScores(np.where(speakers, 1 / (speakers + 1), 99), speakers == 0, speakers)
    decision = decide_attacks(sample, gate=None, is_claim=True)
    assert (decision.verdict, decision.qualifier) == ("used", qualifier)


def test_epsilon_is_clopper_pearson_bound_at_corrected_alpha():
    sample = LabeledScores(-np.arange(1000.0), np.arange(1000) < 500, np.zeros(1000, int))
    precision = 0.005 ** (1 / 100)
    bound = compute_epsilon_bound(sample, None, alpha=0.005)["lower_bound"]
    assert bound == pytest.approx(np.log(precision / (1 - precision)))


@given(st.integers(0, 999), st.floats(0, 3), st.floats(0.1, 100), st.floats(-100, 100))
def test_decision_is_invariant_to_scale_and_order(seed, shift, scale, offset):
    sample = make_sample(150, 100, speaker_count=5, seed=seed).shift_members(shift)
    order = np.random.default_rng(seed).permutation(250)
    other = LabeledScores(
        scale * sample.scores[order] + offset, sample.member[order], sample.speakers[order]
    )
    gate = Limit(0.3, 0.05)
    assert get_outcome(decide_attacks(sample, gate=gate)) == get_outcome(
        decide_attacks(other, gate=gate)
    )


def test_shift_test_matches_within_speaker_permutation():
    sample = make_sample(60, 40, speaker_count=4, seed=3).shift_members(0.3)
    sample = add_scores(sample, sample.speakers, 0.8)
    quantiles, rng = stats.norm.ppf(stats.rankdata(sample.scores) / 101), np.random.default_rng(0)
    sums = 0
    for rows in (sample.speakers == speaker for speaker in range(4)):
        sums += rng.permuted(np.tile(sample.member[rows], (20_000, 1)), axis=1) @ quantiles[rows]
    expected = np.mean(sums >= quantiles[sample.member].sum())
    assert 0.005 < expected < 0.5
    assert randomization.compute_shift_p_value(sample, 0.05) == pytest.approx(expected, rel=0.1)


def test_speaker_test_matches_fisher_exact_test():
    member = np.array([1, 1, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0], bool)
    sample = LabeledScores(-np.arange(14.0), member, np.arange(14) // 12)
    expected = stats.fisher_exact([[4, 1], [1, 6]], "greater").pvalue
    assert randomization.compute_speaker_p_value(sample) == pytest.approx(expected)


def test_remove_speaker_effects_matches_least_squares():
    sample = make_sample(60, 40, speaker_count=4).shift_members(1)
    design = np.column_stack([np.eye(4)[sample.speakers], sample.member])
    coefficients = np.linalg.lstsq(design, sample.scores)[0]
    residuals = sample.scores - design @ coefficients
    expected = residuals * np.sqrt(25 / 24) + coefficients[-1] * sample.member
    assert remove_speaker_effects(sample).scores == pytest.approx(expected)


def test_imbalance_margin_matches_t_test():
    sample = make_sample(120, 180)
    sample = replace(sample, speakers=np.arange(300) // 30).shift_members(2)
    means = sample.scores.reshape(10, 30).mean(1)
    test = stats.ttest_ind(means[:4], means[4:], alternative="greater")
    expected = means[:4].mean() - means[4:].mean() - test.confidence_interval(0.95).low
    assert compute_imbalance_margin(sample, 0.05) == pytest.approx(expected)


def test_tpr_bounds_match_clopper_pearson_for_known_threshold():
    scores = np.concatenate([np.full(12, 2.0), np.full(88, -1.0), np.linspace(0, 1, 5000)])
    estimator = TprEstimator(LabeledScores(scores, np.arange(5100) < 100, np.zeros(5100, int)))
    bounds = estimator.compute_lower_bound(0.01, 0.025), estimator.compute_upper_bound(0.01, 0.025)
    assert bounds == pytest.approx(stats.binomtest(12, 100).proportion_ci(), abs=1e-4)
