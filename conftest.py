import os
import signal

import pytest
from hypothesis import settings

# The test models are tiny, and parallel test processes already use all cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Parity with upstream is tested in float32, and on the CPU unless TTS_AUDIT_GPU is set.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
if not (os.environ.get("TTS_AUDIT_GPU") or os.environ.get("TTS_AUDIT_RELEASED")):
    os.environ.update(CUDA_VISIBLE_DEVICES="", TTS_AUDIT_DEVICE="cpu")
# A shell makes background jobs ignore SIGINT, which would hang the tests that send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

NOTE_FREQUENCY_RANGE_HZ = (100, 4000)
NOTE_AMPLITUDE_RANGE = (0.02, 0.3)


@pytest.fixture
def compute_upstream_flow_loss(monkeypatch):
    """Return the mean of `compute_loss()`, with the times and noise of the `loss` probe at `seed`.

    `compute_loss` is upstream's, which samples them. `shape` is the mel's `[frames, bands]`.
    """
    import torch

    from tts_audit.toolkit.flow_matching import FLOW_TIMES

    def compute_mean_loss(compute_loss, shape, seed):
        generator = torch.Generator().manual_seed(seed)
        noises = torch.randn(len(FLOW_TIMES), *shape, generator=generator)
        losses = []
        for time, noise in zip(FLOW_TIMES, noises, strict=True):

            def get_time(size, time=time, **options):
                return torch.full(size, time, **options)

            def get_noise(mels, noise=noise):
                return (noise if mels.shape[1:] == shape else noise.T)[None].to(mels)

            with monkeypatch.context() as patch, torch.no_grad():
                patch.setattr(torch, "rand", get_time)
                patch.setattr(torch, "randn_like", get_noise)
                losses.append(compute_loss())
        return torch.stack(losses).mean()

    return compute_mean_loss


@pytest.fixture(scope="session")
def random_tone_corpus(tmp_path_factory):
    """Return the manifest of 96 random tone sequences with random texts.

    A model can lower its loss on them only by memorization. The speaker labels are arbitrary.
    """
    from string import ascii_lowercase

    import numpy as np

    from tts_audit import Audio

    directory = tmp_path_factory.mktemp("tones")
    rng = np.random.default_rng(0)
    sample_rate = 16_000
    note_shape, samples_per_note = (2, 13), 1300  # Two simultaneous sequences of 13 notes.
    rows = ["audio,text,speaker"]
    for index in range(96):
        frequencies = rng.uniform(*NOTE_FREQUENCY_RANGE_HZ, note_shape).repeat(samples_per_note, 1)
        amplitudes = rng.uniform(*NOTE_AMPLITUDE_RANGE, note_shape).repeat(samples_per_note, 1)
        phases = 2 * np.pi * frequencies.cumsum(1) / sample_rate
        waveform = (amplitudes * np.sin(phases)).sum(0)
        (directory / f"{index}.wav").write_bytes(Audio(waveform, sample_rate).wav())
        text = "".join(rng.choice([*ascii_lowercase], 6))
        rows.append(f"{index}.wav,{text},s{index % 24}")
    manifest_path = directory / "manifest.csv"
    manifest_path.write_text("\n".join(rows))
    return manifest_path


@pytest.fixture
def assert_leak_detected(random_tone_corpus, tmp_path):
    """Assert that the `loss` attack detects a leak after `steps` steps, and none in the base."""

    def run_assertions(backend_spec, steps, **recipe):
        import tts_audit

        base_result, finetuned_result = tts_audit.run(
            {
                "output": tmp_path,
                "base": backend_spec,
                "data": {"corpus": random_tone_corpus},
                "split": {"records": 12, "nonmembers": "all"},
                "finetune": {"steps": [0, steps], "batch_size": 4, "accumulation": 1, **recipe},
                "attacks": [{"probe": {"name": "loss", "passes": 2}, "shadows": 0}],
            }
        )["results"]
        assert finetuned_result["auc"] >= 0.9
        assert finetuned_result["verdict"] == "leak"
        assert base_result["auc"] < 0.8
        assert base_result["verdict"] != "leak"
        # The base has random weights. Any other issue could have suppressed a "leak" verdict.
        assert base_result["issues"] == ["ignores_text"]
        assert finetuned_result["issues"] == []

    return run_assertions
