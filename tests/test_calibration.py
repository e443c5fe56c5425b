"""A seeded part of benchmarks/calibration.py: error rates through the product's own splits."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from tts_audit.decision.inputs import Limit

simulation = SimpleNamespace(
    **runpy.run_path(Path(__file__).parents[1] / "benchmarks/simulation.py")
)
Corpus = simulation.Corpus
AUDIT_COUNT = 100
MAX_ERRORS = stats.binom.ppf(0.99, AUDIT_COUNT, 0.05)


def simulate_audits(split, corpus, **options):
    """Yield the scores of a clean model, the gate and the random generator of each audit."""
    rng = np.random.default_rng(0)
    for seed in range(AUDIT_COUNT):
        design, gate = split(corpus, seed, **options)
        yield simulation.simulate_scores(design, 1, rng), gate, rng


@pytest.mark.parametrize(
    ("corpus", "options"),
    [
        (Corpus(1, 240), {}),
        (Corpus(4, 240), {"speaker_count": 1}),
        (Corpus(12, 240, is_unequal=True), {"speaker_count": 2}),
        (Corpus(60, 1200, is_unequal=True), {}),
    ],
)
@pytest.mark.slow
def test_clean_model_passes_holdout_gate_and_fpr_is_controlled(corpus, options):
    audits = simulate_audits(simulation.split_by_holdout, corpus, **options)
    decisions = [simulation.decide_samples([sample], gate) for sample, gate, _ in audits]
    assert sum(decision.verdict == "leak" for decision in decisions) <= MAX_ERRORS
    assert sum(decision.gate.status == "pass" for decision in decisions) >= 0.8 * AUDIT_COUNT


@pytest.mark.slow
def test_clean_model_with_skewed_scores_passes_gate_of_three_attacks():
    rng, statuses = np.random.default_rng(0), []
    for seed in range(AUDIT_COUNT):
        design, gate = simulation.split_by_holdout(Corpus(20, 1200, is_unequal=True), seed)
        samples = [simulation.simulate_scores(design, 1, rng, is_skewed=True) for _ in range(3)]
        statuses.append(simulation.decide_samples(samples, gate).gate.status)
    assert statuses.count("pass") >= 0.8 * AUDIT_COUNT


def test_experiment_with_8_speakers_controls_fpr():
    audits = simulate_audits(simulation.split_by_experiment, Corpus(8, 240))
    verdicts = [simulation.decide_samples([sample]).verdict for sample, *_ in audits]
    assert verdicts.count("leak") <= MAX_ERRORS


@pytest.mark.parametrize("shape", simulation.LEAK_SHAPES)
def test_leaking_model_rarely_passes(shape):
    statuses = [
        simulation.decide_samples([simulation.add_leak(sample, shape, gate, rng)], gate).gate.status
        for sample, gate, rng in simulate_audits(simulation.split_by_holdout, Corpus(20, 1200))
    ]
    assert statuses.count("pass") <= MAX_ERRORS


def test_leak_in_all_members_is_detected_despite_speaker_effect():
    audits = simulate_audits(simulation.split_by_holdout, Corpus(20, 240))
    verdicts = [simulation.decide_samples([s.shift_members(0.6)]).verdict for s, *_ in audits]
    assert verdicts.count("leak") >= 0.85 * AUDIT_COUNT


def test_speaker_level_at_twice_the_limit_rarely_passes():
    rng = np.random.default_rng(0)
    samples = (simulation.simulate_speaker_level((20, 20), 0.1, rng) for _ in range(AUDIT_COUNT))
    statuses = [simulation.decide_samples([sample], Limit()).gate.status for sample in samples]
    assert statuses.count("pass") <= MAX_ERRORS


def test_claim_controls_fpr_for_unused_speaker():
    rng, corpus = np.random.default_rng(0), Corpus(30, 300, is_unequal=True)
    samples = (simulation.simulate_claim(corpus, 5, 1, rng) for _ in range(AUDIT_COUNT))
    verdicts = [simulation.decide_samples([sample], is_claim=True).verdict for sample in samples]
    assert verdicts.count("used") <= MAX_ERRORS
