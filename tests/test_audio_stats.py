"""Spectra, audio statistics and duplicate detection."""

import io

import av
import librosa
import numpy as np
import pytest

from tts_audit import Audio, Record, build_mel_filters, compute_power_spectra, create
from tts_audit.api.clips import Clip
from tts_audit.data.audio_stats import compute_audio_stats
from tts_audit.runtime.store import Store
from tts_audit_corpora.related.duplicates import find_duplicates
from tts_audit_standard.slices import compute_phoneme_density


def make_clip(source, text="text"):
    record = Record("id", source, text)
    return Clip(record, compute_audio_stats(record.audio()))


def encode_audio(audio, container, codec):
    with av.open(file := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, 48_000, layout="mono")
        stream.bit_rate = 32_000
        frame = av.AudioFrame.from_ndarray(audio.at(48_000).samples[None] / 2, "fltp", "mono")
        frame.sample_rate = 48_000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def test_spectra_equal_librosa():
    samples = np.random.default_rng(0).normal(size=3000).astype(np.float32)
    expected = np.abs(librosa.stft(samples, n_fft=512, hop_length=160)).T ** 2
    np.testing.assert_allclose(
        compute_power_spectra(samples, 512, 160), expected, rtol=1e-3, atol=1e-3
    )
    filters = librosa.filters.mel(sr=16_000, n_fft=512, n_mels=40, htk=True, norm=None)
    np.testing.assert_allclose(build_mel_filters(16_000, 512, 40), filters, atol=1e-5)


def test_audio_stats_match_known_signal():
    time = np.arange(32_000) / 16_000
    tones = 0.3 * np.sin(2 * np.pi * 500 * time) + 0.1 * np.sin(2 * np.pi * 6000 * time)
    stats = compute_audio_stats(Audio((tones * (time < 1.2)).astype(np.float32), 16_000))
    assert stats.silence_ratio == pytest.approx(0.4, abs=0.02)
    assert stats.high_band_ratio == pytest.approx(0.1, abs=0.005)
    assert stats.speech_energy == pytest.approx(np.sqrt(0.05), rel=0.02)
    assert (
        compute_phoneme_density(
            make_clip(Audio(tones.astype(np.float32), 16_000).wav(), "HELLO, cat")
        )
        == 7 / 3
    )


@pytest.fixture(scope="module")
def originals():
    corpus = create("corpus", {"format": "generated", "speakers": 4, "sentences": 5})
    return [make_clip(record.source) for record in corpus.read().records]


@pytest.mark.parametrize(
    ("container", "codec"), [("mp3", "libmp3lame"), ("ogg", "libopus"), ("mp4", "aac")]
)
def test_only_lossy_copies_are_duplicates(container, codec, originals, tmp_path):
    copies = [make_clip(encode_audio(c.record.audio(), container, codec)) for c in originals]
    assert set(find_duplicates(originals + copies, Store(tmp_path))) == set(
        zip(originals, copies, strict=True)
    )
