import numpy as np
import pytest
import torch

from tts_audit import Audio, Recipe, Record, Trainee, Training, create


class ToyTrainee(Trainee):
    """A model with dropout, batch norm, and a layer that the loss does not use."""

    def __init__(self):
        torch.manual_seed(0)
        used = torch.nn.Sequential(
            torch.nn.Conv1d(1, 16, 5), torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.2)
        )
        self.module = torch.nn.ModuleDict({"used": used, "unused": torch.nn.Linear(40, 40)})
        self.loss_calls = []

    def example(self, record, audio):
        return int(record.id), torch.tensor(audio.samples)[None, None]

    def loss(self, batch):
        ((index, waveform),) = batch
        self.loss_calls.append((index, torch.rand(()).item()))
        return (self.module["used"](waveform) - 9 * waveform[..., 4:]).square().mean()

    def save(self, directory):
        raise NotImplementedError


@pytest.fixture(scope="session")
def trainee_class():
    return ToyTrainee


@pytest.fixture(scope="session")
def records():
    """Return 12 records of four speakers, who have 1, 2, 3 and 6 of them."""
    rng = np.random.default_rng(0)
    waveforms = rng.uniform(-0.5, 0.5, (12, 80)).astype(np.float32)
    return [
        Record(str(index), Audio(waveform, 8000).wav(), "text", speaker)
        for index, (waveform, speaker) in enumerate(zip(waveforms, "abbcccdddddd", strict=True))
    ]


@pytest.fixture(scope="session")
def noise_multiplier_cache():
    return {}


@pytest.fixture
def make_private_training(records, noise_multiplier_cache, monkeypatch):
    """Return a factory of DP-SGD trainings. Each distinct budget is calibrated once per session."""
    from tts_audit_dpsgd import budget

    calibrate = budget.get_noise_multiplier

    def calibrate_cached(**arguments):
        key = repr(arguments)
        if key not in noise_multiplier_cache:
            noise_multiplier_cache[key] = calibrate(**arguments)
        return noise_multiplier_cache[key]

    monkeypatch.setattr(budget, "get_noise_multiplier", calibrate_cached)

    def make_training(recipe=None, **options):
        training = Training(ToyTrainee(), Recipe(**recipe or {"epochs": 2}), records)
        create("defense", {"name": "dpsgd", "batch_size": 3, **options}).adapt(training)
        return training

    return make_training
