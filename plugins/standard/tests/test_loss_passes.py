"""The `loss` probe on a `LossModel`: how many passes it makes, and how it averages them."""

import numpy as np
import pytest

from tts_audit import Audio, AuditError, Record, create, derive_seed


def compute_losses(compute_loss, clip_count):
    backend = create("backend", {"name": "function", "compute_loss": compute_loss})
    gauge = create("probe", {"name": "loss", "passes": 4}).load(backend)
    audio = Audio(np.zeros(8, np.float32), 8000)
    return [gauge(Record("", b"", str(index)), audio, index) for index in range(clip_count)]


def test_noisy_loss_is_averaged_over_the_passes():
    actual = compute_losses(lambda text, samples, rate, seed: seed, 12)
    expected = [np.mean([derive_seed(clip, index) for index in range(4)]) for clip in range(12)]
    assert [losses["loss"].item() for losses in actual] == expected


def test_deterministic_loss_is_computed_once_after_eight_clips():
    texts = []
    compute_losses(lambda text, samples, rate: texts.append(text) or 1.0, 12)
    assert [texts.count(str(index)) for index in range(12)] == [2] * 8 + [1] * 4


def test_part_whose_length_varies_becomes_its_mean():
    lengths = iter([1, 2, 3, 6])
    [losses] = compute_losses(lambda *_: [length := next(lengths)] * length, 1)
    assert losses["loss"].tolist() == [3]


def test_parts_that_differ_between_clips_are_rejected():
    with pytest.raises(AuditError) as caught:
        compute_losses(lambda text, samples, rate: {text: 1.0}, 2)
    assert caught.value.code == "invalid_return_value"
