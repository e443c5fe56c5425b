"""The fine-tuning loop."""

import copy

import numpy as np
import pytest
import torch

from tts_audit import Audio, AuditError, Recipe, Record, Trainee, Training

RECORDS = [
    Record(str(n), Audio(np.full(800 * (n + 1), n / 10, np.float32), 8000).wav(), "text")
    for n in range(7)
]


class LinearTrainee(Trainee):
    def __init__(self, dropout=0.0):
        torch.manual_seed(0)
        self.module = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Dropout(dropout))

    def example(self, record, audio):
        return torch.tensor(audio.samples[:1])

    def loss(self, batch):
        return (self.module(torch.stack(list(batch))) - 1).square().mean()

    def save(self, directory):
        raise NotImplementedError


def test_loop_equals_plain_torch_loop():
    recipe = Recipe(
        epochs=4,
        learning_rate=0.1,
        batch_size=2,
        accumulation=2,
        warmup_steps=3,
        decay="linear",
        weight_decay=0.1,
        clip_norm=0.5,
    )
    training, expected = Training(LinearTrainee(), recipe, RECORDS), LinearTrainee()
    assert list(training.run())[-1] == 8
    optimizer = torch.optim.AdamW(expected.module.parameters(), 0.1, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(step / 3, (8 - step) / 5)
    )
    for step in (step for epoch in range(4) for step in training.sample(epoch)):
        optimizer.zero_grad()
        torch.stack(
            [expected.loss([training.examples[i] for i in batch]) for batch in step]
        ).mean().backward()
        torch.nn.utils.clip_grad_norm_(expected.module.parameters(), 0.5)
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(training.parameters, list(expected.module.parameters()))


@pytest.mark.parametrize("batch_seconds", [None, 1.0])
def test_epoch_has_each_record_once(batch_seconds):
    training = Training(LinearTrainee(), Recipe(batch_size=3, batch_seconds=batch_seconds), RECORDS)
    batches = [batch for step in training.sample(0) for batch in step]
    assert sorted(index for batch in batches for index in batch) == list(range(7))
    assert max(sum(training.seconds[i] for i in batch) for batch in batches) <= (batch_seconds or 2)
    assert training.sample(0) != training.sample(1)


def test_mid_epoch_resume_is_exact():
    def create_training():
        return Training(
            LinearTrainee(dropout=0.5), Recipe(epochs=3, batch_size=2, learning_rate=0.1), RECORDS
        )

    uninterrupted, resumed = create_training(), create_training()
    list(uninterrupted.run(5))
    resumed.load_state_dict(copy.deepcopy(uninterrupted.state_dict()))
    assert list(uninterrupted.run()) == list(resumed.run())
    torch.testing.assert_close(resumed.parameters, uninterrupted.parameters, rtol=0, atol=0)


def test_divergence_raises_error():
    with pytest.raises(AuditError) as error:
        list(Training(LinearTrainee(), Recipe(learning_rate=1e30), RECORDS).run())
    assert error.value.code == "training_diverged"
