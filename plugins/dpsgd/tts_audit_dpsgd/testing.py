"""Compares DP-SGD on a backend with a reference loop. Call it from that backend's tests."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal
from unittest.mock import patch

import torch

from tts_audit import Recipe, Record, TrainableBackend, Trainee, Training, seed_everything
from tts_audit_dpsgd import secure_rng
from tts_audit_dpsgd.defense import DpSgd


def check_against_plain_loop(
    backend: TrainableBackend, records: Sequence[Record], unit: Literal["record", "speaker"]
) -> None:
    """Assert that one DP-SGD step on `backend` equals a reference loop, for the privacy `unit`.

    The loop clips each unit's gradient, sums, adds noise and divides by the expected batch size. It
    uses two `records` each of three speakers. All units but the first are sampled, and the clipping
    norm is their mean norm, so that only some are clipped.
    """
    speakers = list(dict.fromkeys(record.speaker for record in records))[:3]
    by_speaker = [[record for record in records if record.speaker == name] for name in speakers]
    records = [record for speaker_records in by_speaker for record in speaker_records[:2]]
    training = Training(backend.load_for_training(), Recipe(steps=1), records)
    _fix_example_seeds(training.trainee, training.examples)
    examples_by_unit: dict[str | None, list[Any]] = defaultdict(list)
    for record, example in zip(training.records, training.examples, strict=True):
        examples_by_unit[record.speaker if unit == "speaker" else record.id].append(example)
    units = list(examples_by_unit.values())
    assert len(units) >= 3, "too few of the records can be trained on"
    gradients = torch.stack([_compute_mean_gradient(training, examples) for examples in units[1:]])
    norms = gradients.norm(dim=1, keepdim=True)
    clip_norm = norms.mean().item()
    assert norms.min() < clip_norm < norms.max()
    expected = (gradients * (clip_norm / norms).clamp(max=1)).sum(0)

    DpSgd(unit=unit, clip_norm=clip_norm, batch_size=len(units)).adapt(training)
    noise = _capture_step_gradient(training, sample=[]) * len(units)
    noisy_sum = _capture_step_gradient(training, sample=list(range(1, len(units)))) * len(units)
    error = ((noisy_sum - noise - expected).norm() / expected.norm()).item()
    assert error < 2e-3, f"the sum of the clipped gradients is {error:.2%} off"
    expected_std = training.facts[-1]()["noise_multiplier"] * clip_norm
    assert abs(noise.std() / expected_std - 1) < 5 / len(noise) ** 0.5, (
        f"the noise std is not {expected_std:g}"
    )


def _fix_example_seeds(trainee: Trainee, examples: Sequence[Any]) -> None:
    """Seed the loss of each of `examples`, so that both loops get the same dropout masks."""
    seeds = {id(example): seed for seed, example in enumerate(examples)}
    loss = trainee.example_loss

    def compute_seeded_loss(example: Any) -> torch.Tensor:
        seed_everything(seeds[id(example)])
        return loss(example)

    trainee.example_loss = compute_seeded_loss  # type: ignore[method-assign]


def _compute_mean_gradient(training: Training, examples: Sequence[Any]) -> torch.Tensor:
    training.trainee.module.train()
    trained = [parameter for parameter in training.parameters if parameter.requires_grad]
    gradients = []
    for example in examples:
        with training.precision():  # On a GPU, the step computes each loss in bfloat16.
            loss = training.trainee.example_loss(example)
        parts = torch.autograd.grad(loss, trained, materialize_grads=True)
        gradients.append(torch.cat([part.flatten() for part in parts]).double())
    return torch.stack(gradients).mean(0)


def _capture_step_gradient(training: Training, sample: list[int]) -> torch.Tensor:
    """Return the optimizer's gradient for the units in `sample`, with fixed noise."""
    gradients: list[torch.Tensor] = []

    def capture_gradients() -> None:
        for parameter in training.parameters:
            if parameter.grad is not None:
                gradients.append(parameter.grad.flatten().double())

    with (
        patch.object(secure_rng, "sample_poisson", return_value=sample),
        patch.object(
            secure_rng,
            "create_noise_generator",
            lambda device: torch.Generator(device).manual_seed(0),
        ),
        patch.object(training.optimizer, "step", capture_gradients),
    ):
        training.step(training.sample(0)[0])
    return torch.cat(gradients)
