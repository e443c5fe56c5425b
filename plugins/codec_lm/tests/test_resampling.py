"""The loss is computed on the codes that each family's trainer saw."""

import io

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch
from torchaudio.transforms import Resample

from tts_audit import Audio, Record
from tts_audit.config.loading import load_config

SOURCE_RATE, CODEC_RATE = 16_000, 24_000


def resample_with_ffmpeg(samples):
    """Decode a WAV file of `samples` frame by frame through FFmpeg's `aresample` filter."""
    soundfile.write(file := io.BytesIO(), samples, SOURCE_RATE, "FLOAT", format="WAV")
    file.seek(0)
    with av.open(file) as container:
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(template=container.streams.audio[0]),
            graph.add("aresample", str(CODEC_RATE)),
            graph.add("abuffersink"),
        ).configure()
        for frame in [*container.decode(audio=0), None]:
            graph.push(frame)
    chunks = []
    while True:
        try:
            chunks.append(graph.pull().to_ndarray()[0])
        except av.EOFError:
            return np.concatenate(chunks)


def resample_with_torchaudio(samples):
    return Resample(SOURCE_RATE, CODEC_RATE)(torch.from_numpy(samples)).numpy()


def resample_with_soxr(samples):
    return soxr.resample(samples, SOURCE_RATE, CODEC_RATE)


@pytest.mark.parametrize(
    ("name", "options", "resample"),
    [
        ("csm", {}, resample_with_ffmpeg),
        ("orpheus", {}, resample_with_torchaudio),
        ("csm", {"resampler": "soxr"}, resample_with_soxr),
    ],
)
def test_codec_receives_output_of_trainers_resampler(
    create_backend, monkeypatch, name, options, resample
):
    samples = np.random.default_rng(0).normal(0, 0.1, SOURCE_RATE).astype(np.float32)
    trainee, received = create_backend(name, **options).load_for_training(), []
    monkeypatch.setattr(trainee.codec, "encode_audio", received.append)
    trainee.example(Record("", b"", "Hello."), Audio(samples, SOURCE_RATE))
    [audio] = received
    assert audio.rate == CODEC_RATE
    np.testing.assert_allclose(audio.samples, resample(samples), atol=1e-6)


def test_resampler_keeps_cached_generations(create_backend):
    assert create_backend("csm", resampler="soxr").fingerprint() == (
        create_backend("csm").fingerprint()
    )


@pytest.mark.parametrize(
    ("base_options", "expected"), [({}, "soxr"), ({"resampler": "torchaudio"}, "torchaudio")]
)
def test_base_inherits_resampler_of_target(backend_specs, tmp_path, base_options, expected):
    config = load_config(
        {
            "target": backend_specs["csm"] | {"resampler": "soxr"},
            "base": backend_specs["csm"] | base_options,
            "data": {"members": tmp_path, "nonmembers": tmp_path},
        }
    )
    assert config.base[0].value.resampler == expected
