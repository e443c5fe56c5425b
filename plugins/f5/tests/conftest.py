import shutil
from unittest.mock import patch

import numpy as np
import pytest
import torch

from tts_audit import Audio, Prompt, Record, create

WORDS = ["amber", "brook", "cedar", "dunes", "ember", "fjord", "grove", "heath"]


def _make_clip(seconds, rate=24_000, seed=0, amplitude=0.3):
    rng = np.random.default_rng(seed)
    frequencies = np.linspace(*rng.uniform(90, 260, 2), int(seconds * rate))
    phase = 2 * np.pi * np.cumsum(frequencies) / rate
    waveform = sum(rng.uniform(0.2, 1) * np.sin(k * phase) / k for k in range(1, 12))
    waveform += rng.normal(0, 0.02, len(phase))
    return Audio.read(Audio(amplitude * waveform / np.abs(waveform).max(), rate).wav())


@pytest.fixture(scope="session")
def make_clip():
    """Return a factory of harmonic clips whose samples are exact in 16-bit PCM."""
    return _make_clip


@pytest.fixture(scope="session")
def prompt():
    return Prompt("Amber over the brook.", _make_clip(0.6), "Amber over the brook.")


@pytest.fixture(scope="session")
def records():
    return [
        Record(str(i), _make_clip(seconds, rate, i).wav(), f"{WORDS[i]}; (and 你好) more.")
        for i, (seconds, rate) in enumerate([(0.5, 24_000), (0.8, 16_000), (0.6, 44_100)])
    ]


@pytest.fixture(scope="session")
def release_weights(tmp_path_factory):
    from tts_audit_f5.testing import write_model

    return write_model(tmp_path_factory.mktemp("f5"))


@pytest.fixture(scope="session")
def release_directory(release_weights):
    from tts_audit_f5.testing import write_vocoder

    directory = release_weights.parents[1]
    write_vocoder(directory / "vocos")
    return directory


@pytest.fixture(scope="session")
def backend_spec(release_directory):
    vocoder = str(release_directory / "vocos")
    return {"name": "f5", "model": str(release_directory), "vocoder": vocoder, "steps": 4}


@pytest.fixture(scope="session")
def create_backend(backend_spec):
    return lambda **options: create("backend", {**backend_spec, **options})


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    manifest = tmp_path_factory.mktemp("corpus") / "manifest.csv"
    lines = ["audio,text,speaker"]
    for index in range(48):
        speaker_index, clip_index = divmod(index, 6)
        manifest.with_name(f"{index}.wav").write_bytes(
            _make_clip(0.6 + clip_index / 50, seed=index).wav()
        )
        text = f"The {WORDS[speaker_index]} and the {WORDS[clip_index]}."
        lines.append(f"{index}.wav,{text},voice{speaker_index}")
    manifest.write_text("\n".join(lines))
    return manifest


@pytest.fixture
def patch_upstream_audio_io(monkeypatch, tmp_path):
    """Replace upstream's FFmpeg decoder, and redirect its temporary files to `tmp_path`."""

    def load(path):
        audio = Audio.read(tmp_path / path)
        return torch.tensor(audio.samples)[None], audio.rate

    monkeypatch.setattr("torchaudio.load", load)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture(scope="session")
def load_upstream_model(release_weights):
    """Return a function that loads a checkpoint with upstream's loader."""
    from f5_tts.infer import utils_infer
    from f5_tts.model import DiT

    from tts_audit_f5.testing import TINY_DIMENSIONS

    load_checkpoint = utils_infer.load_checkpoint

    def load_in_float32(*arguments, **options):  # On a GPU, upstream chooses float16.
        return load_checkpoint(*arguments, **options | {"dtype": torch.float32})

    def load(path=release_weights, use_ema=True, **flags):
        sizes = {**TINY_DIMENSIONS, "ff_mult": 2, **flags}
        with patch.object(utils_infer, "load_checkpoint", load_in_float32):
            return utils_infer.load_model(DiT, sizes, str(path), use_ema=use_ema)

    return load


@pytest.fixture(scope="session")
def trainer_directory(release_weights, load_upstream_model, tmp_path_factory):
    """Return upstream's trainer output after a weight change that the EMA still lags behind."""
    from f5_tts.model import Trainer

    directory = tmp_path_factory.mktemp("ckpts")
    shutil.copy(release_weights, directory / f"pretrained_{release_weights.name}")
    trainer = Trainer(load_upstream_model(), 1, 1e-5, checkpoint_path=str(directory), logger=None)
    trainer.scheduler = torch.optim.lr_scheduler.LinearLR(trainer.optimizer)
    trainer.load_checkpoint()
    trainer.save_checkpoint(5)
    with torch.no_grad():
        trainer.model.transformer.proj_out.weight.mul_(3)
    for _ in range(60):
        trainer.ema_model.update()
    trainer.save_checkpoint(60, last=True)
    return directory
