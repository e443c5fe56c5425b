from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats

from tts_audit import AuditError, create
from tts_audit_dpsgd import secure_rng
from tts_audit_dpsgd.testing import check_against_plain_loop


@pytest.mark.parametrize("unit", ["record", "speaker"])
def test_step_matches_reference_loop(trainee_class, records, unit):
    check_against_plain_loop(SimpleNamespace(load_for_training=trainee_class), records, unit)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["record", "speaker"])
def test_step_matches_reference_loop_on_mini(unit):
    corpus = create("corpus", {"format": "generated", "speakers": 3, "sentences": 2})
    check_against_plain_loop(create("backend", "mini"), corpus.read().records, unit)


def test_reference_loop_detects_missing_clipping(trainee_class, records, monkeypatch):
    monkeypatch.setattr("torch.nn.utils.get_total_norm", lambda _: torch.tensor(0.0))
    with pytest.raises(AssertionError, match="clipped gradients"):
        check_against_plain_loop(
            SimpleNamespace(load_for_training=trainee_class), records, "record"
        )


def test_poisson_sample_size_is_binomial():
    sizes = Counter(min(len(secure_rng.sample_poisson(10, 0.1)), 4) for _ in range(5000))
    distribution = stats.binom(10, 0.1)
    expected = 5000 * np.array([*distribution.pmf(range(4)), distribution.sf(3)])
    assert stats.chisquare([sizes[size] for size in range(5)], expected).pvalue > 1e-9


def test_speaker_unit_samples_whole_speakers_at_reported_rate(make_private_training, records):
    training = make_private_training({"steps": 100}, unit="speaker", batch_size=1)
    sizes, sampled_count = Counter(record.speaker for record in records), 0
    for _ in training.run():
        step = Counter(records[index].speaker for index, _ in training.trainee.loss_calls)
        assert all(count == sizes[speaker] for speaker, count in step.items())
        sampled_count += len(step)
        training.trainee.loss_calls.clear()
    facts = training.facts[0]()
    assert (facts["unit"], facts["units"], facts["sample_rate"]) == ("speaker", 4, 0.25)
    assert stats.binomtest(sampled_count, 400, 0.25).pvalue > 1e-9


def test_empty_sample_adds_noise_and_spends_budget(make_private_training, monkeypatch):
    monkeypatch.setattr(secure_rng, "sample_poisson", lambda units, rate: [])
    training = make_private_training()
    before = [parameter.clone() for parameter in training.parameters]
    list(training.run())
    assert not training.trainee.loss_calls
    assert not any(map(torch.equal, before, training.parameters))
    assert training.facts[0]()["epsilon"] == pytest.approx(4, abs=0.02)


def test_sample_masks_and_noise_are_independent_of_seed(make_private_training):
    first, second = (make_private_training({"epochs": 5}) for _ in range(2))
    list(first.run())
    list(second.run())
    samples, random_values = zip(*first.trainee.loss_calls, strict=True)
    other_samples, other_random_values = zip(*second.trainee.loss_calls, strict=True)
    assert samples != other_samples
    assert len(set(random_values) & set(other_random_values)) <= 2
    unused_weights = [training.trainee.module["unused"].weight for training in (first, second)]
    assert (unused_weights[0] != unused_weights[1]).float().mean() > 0.99


def test_noise_has_more_entropy_than_torch_seed(monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 7)
    first, second = (
        torch.randn(5000, generator=secure_rng.create_noise_generator(torch.device("cpu")))
        for _ in range(2)
    )
    assert abs(stats.pearsonr(first, second).statistic) < 0.1
    assert stats.kstest(first, "norm").pvalue > 1e-9


def test_step_leaves_buffers_unchanged(make_private_training, trainee_class):
    training = make_private_training()
    list(training.run())
    trained, fresh = (dict(t.module.named_buffers()) for t in (training.trainee, trainee_class()))
    torch.testing.assert_close(trained, fresh, rtol=0, atol=0)


def test_step_raises_on_nonfinite_gradient(make_private_training):
    training = make_private_training(batch_size=12)
    training.examples[5][1].fill_(torch.nan)
    with pytest.raises(AuditError, match="step 1") as error:
        list(training.run())
    assert error.value.code == "training_diverged"
