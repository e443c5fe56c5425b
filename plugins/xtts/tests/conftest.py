from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy.signal import chirp

from tts_audit import Audio, Prompt, create

NAMES = ["ada", "ben", "cleo", "dev", "eli", "fay", "gus", "hal"]


@pytest.fixture(scope="session")
def make_clip():
    """Return a factory of chirp clips whose samples are exact in 16-bit PCM."""

    def build_clip(seconds, rate=22_050, seed=0):
        rng = np.random.default_rng(seed)
        times = np.arange(int(seconds * rate)) / rate
        tones = sum(chirp(times, low, seconds, high) for low, high in rng.uniform(80, 3500, (4, 2)))
        return Audio.read(Audio(0.1 * tones + rng.normal(0, 0.01, len(times)), rate).wav())

    return build_clip


@pytest.fixture(scope="session")
def prompt(make_clip):
    return Prompt(' Dr. Ada said "2 more". ', make_clip(0.5, 16_000), "unused")


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    from tts_audit_xtts.testing import write_model

    directory = tmp_path_factory.mktemp("xtts")
    write_model(directory)
    return directory


@pytest.fixture(scope="session")
def backend_spec(release_directory):
    return {"name": "xtts", "model": str(release_directory)}


@pytest.fixture(scope="session")
def create_backend(backend_spec):
    return lambda **options: create("backend", backend_spec | options)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, make_clip):
    directory = tmp_path_factory.mktemp("corpus")
    with (directory / "manifest.csv").open("w") as manifest:
        print("speaker,audio,text", file=manifest)
        for speaker_index, speaker in enumerate(NAMES):
            for clip_index, addressee in enumerate(NAMES[:4]):
                clip = directory / f"{speaker}-{addressee}.wav"
                clip.write_bytes(
                    make_clip(0.55 + 0.02 * clip_index, seed=(speaker_index, clip_index)).wav()
                )
                print(f"{speaker},{clip.name},{speaker} greets {addressee}.", file=manifest)
    return directory / "manifest.csv"


@pytest.fixture
def patch_upstream_audio_io(monkeypatch):
    """Make upstream accept WAV bytes as a path, without the system's FFmpeg."""

    def load(wav):
        clip = Audio.read(wav)
        return torch.from_numpy(clip.samples).unsqueeze(0), clip.rate

    monkeypatch.setattr("torchaudio.load", load)


@pytest.fixture(scope="session")
def upstream_trainer(release_directory):
    """Return upstream's `GPTTrainer`, configured as in its demo, with a small vocoder and codec."""
    with patch("torch.set_num_threads"):
        from TTS.tts.layers.xtts.trainer import gpt_trainer as upstream
    from TTS.tts.models import xtts as upstream_xtts

    from tts_audit_xtts.files import read_config
    from tts_audit_xtts.networks import VERSION_2_ARGS

    arguments = upstream.GPTArgs(
        **read_config(release_directory / "config.json").sizes.model_dump(),
        **VERSION_2_ARGS,
        tokenizer_file=str(release_directory / "vocab.json"),
        mel_norm_file=str(release_directory / "mel_stats.pth"),
        dvae_checkpoint=str(release_directory / "dvae.pth"),
        xtts_checkpoint=str(release_directory / "model.pth"),
    )
    config = upstream.GPTTrainerConfig(
        model_args=arguments,
        optimizer="AdamW",
        optimizer_wd_only_on_weights=True,
        optimizer_params={"betas": [0.9, 0.96], "weight_decay": 0.01},
    )
    codec = upstream.DiscreteVAE
    small_dimensions = {"hidden_dim": 32, "codebook_dim": 32}
    vocoder = partial(upstream_xtts.HifiDecoder, upsample_initial_channel_decoder=32)
    with (
        patch.object(upstream, "DiscreteVAE", lambda **sizes: codec(**sizes | small_dimensions)),
        patch.object(upstream_xtts, "HifiDecoder", vocoder),
    ):
        return upstream.GPTTrainer(config)
