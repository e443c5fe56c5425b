import io

import numpy as np
import pytest
import torch

from tts_audit import Audio, AuditError, Recipe, Record, Trainee, Training, create, run


def make_records(level, count):
    wav = Audio(np.full(80, level, np.float32), 8000).wav()
    return [Record(str(index), wav, "text") for index in range(count)]


class ScalarTrainee(Trainee):
    """One weight with a noisy loss. It passes the validation level on its way to the target."""

    def __init__(self):
        self.module = torch.nn.ParameterList([torch.zeros(())])

    def example(self, record, audio):
        return float(audio.samples[0])

    def loss(self, batch):
        return (self.module[0] - np.mean(batch)) ** 2 + 100 * torch.rand(()) * np.random.rand()

    def save(self, directory):
        raise NotImplementedError


def make_training(patience=None, level=0.25, **length):
    recipe = Recipe(learning_rate=0.02, batch_size=1, **length or {"epochs": 30})
    training = Training(ScalarTrainee(), recipe, make_records(0.875, 2), make_records(level, 3))
    if patience:
        create("defense", {"name": "early-stopping", "patience": patience}).adapt(training)
    return training


@pytest.fixture(scope="module")
def baseline():
    """Return the weight after each undefended step, and the best step that ends an epoch."""
    undefended = make_training()
    weights = {step: undefended.parameters[0].item() for step in undefended.run()}
    return weights, min(range(2, 61, 2), key=lambda step: abs(weights[step] - 0.25))


@pytest.mark.parametrize("patience", [1, 4, 100])
def test_early_stopping_keeps_best_weights(baseline, patience):
    weights, best_step = baseline
    training = make_training(patience)
    assert list(training.run())[-1] == min(best_step + 2 * patience, 60)
    assert training.parameters[0].item() == weights[best_step]
    facts = training.facts[0]()
    assert (facts["best_step"], facts["stopped_early"]) == (best_step, patience < 100)


def test_early_stopping_evaluates_partial_last_epoch(baseline):
    training = make_training(2, steps=5)
    list(training.run())
    assert (training.parameters[0].item(), training.facts[0]()["best_step"]) == (baseline[0][5], 5)


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("step", [1, 7, 15, 18])
def test_early_stopping_is_unchanged_by_resume_or_checkpoint(step, paused):
    uninterrupted = make_training(3)
    interrupted = make_training(3)
    resumed = make_training(3)
    file = io.BytesIO()
    expected_weights = [uninterrupted.parameters[0].item() for _ in uninterrupted.run()]
    if paused:
        list(interrupted.run(step))
    else:
        next(done for done in interrupted.run() if done == step)
    torch.save(interrupted.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert [resumed.parameters[0].item() for _ in resumed.run()] == expected_weights[step:]
    assert resumed.parameters == uninterrupted.parameters
    assert resumed.facts[0]() == uninterrupted.facts[0]()


def test_early_stopping_requires_validation_clips():
    training = Training(ScalarTrainee(), Recipe(), make_records(0.5, 1))
    with pytest.raises(AuditError) as caught:
        create("defense", "early-stopping").adapt(training)
    assert caught.value.code == "no_validation_clips"


@pytest.mark.slow
def test_early_stopping_reports_facts_in_results(tmp_path):
    config = {
        "output": tmp_path / "out",
        "base": "mini",
        "data": {"corpus": {"format": "generated", "speakers": 8, "sentences": 6}},
        "finetune": {"epochs": 2},
        "attacks": [{"extractor": "mel", "scorer": "mean", "repeats": 1}],
        "defenses": ["early-stopping"],
        "quality": {"clips": 0},
        "controls": False,
    }
    facts = run(config)["models"][1]["training"]
    assert 0 < facts["best_step"] <= facts["steps"]
    assert facts["validation_loss"] > 0 and facts["validation_clips"] > 0
