"""Audio decoding, and the directory reader, which is the only one that decodes audio."""

from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_audit import Audio, create
from tts_audit_corpora.readers import silence_splitting

COMPRESSED_FORMATS = {
    "mp3": ("mp3", "libmp3lame", 44100),
    "m4a": ("ipod", "aac", 44100),
    "opus": ("ogg", "libopus", 48000),
    "webm": ("webm", "libopus", 48000),
    "flac": ("flac", "flac", 16000),
}


def make_chirp(rate, seconds=1):
    """Return a chirp. It is not periodic, so a time shift changes it."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 100 * time) * time)).astype(np.float32)


def encode_audio(file, samples, audio_format):
    container, codec, rate = COMPRESSED_FORMATS[audio_format]
    with av.open(str(file), "w", format=container) as output:
        stream = output.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([samples, samples]), "fltp", "stereo")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])


def compute_relative_error(actual, expected):
    length = min(len(actual), len(expected))
    return np.std(actual[:length] - expected[:length]) / np.std(expected)


@pytest.mark.parametrize("rate", [8000, 22050, 96000])
@pytest.mark.parametrize(
    "depth", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"]
)
def test_read_wav_matches_libsndfile_at_any_bit_depth(tmp_path, depth, rate):
    soundfile.write(file := tmp_path / "a.wav", make_chirp(rate, 0.2), rate, depth)
    audio = Audio.read(file)
    assert (audio.rate, audio.samples.dtype) == (rate, np.float32)
    np.testing.assert_allclose(audio.samples, soundfile.read(file)[0], atol=1e-6)


@pytest.mark.parametrize("channels", [2, 6, 8])
def test_read_averages_channels_and_preserves_quiet_audio(tmp_path, channels):
    samples = 1e-4 * np.outer(make_chirp(16000), np.arange(channels))
    soundfile.write(file := tmp_path / "a.wav", samples, 16000, "PCM_24")
    assert compute_relative_error(Audio.read(file).samples, samples.mean(1)) < 0.01


@pytest.mark.parametrize("audio_format", COMPRESSED_FORMATS)
def test_read_decodes_and_seeks_compressed_audio_with_wrong_extension(tmp_path, audio_format):
    rate = COMPRESSED_FORMATS[audio_format][2]
    encode_audio(file := tmp_path / "a.WAV", samples := make_chirp(rate, 3), audio_format)
    whole = Audio.read(file)
    assert (whole.rate, whole.seconds) == (rate, pytest.approx(3, abs=0.03))
    assert compute_relative_error(whole.samples, samples) < 0.1
    part = Audio.read(file, 2.1, 2.6).samples
    assert len(part) == rate // 2
    # Matroska timestamps have millisecond resolution.
    shifts = range(-48, 49) if audio_format == "webm" else [0]
    start = round(2.1 * rate)
    errors = [compute_relative_error(part, whole.samples[start + shift :]) for shift in shifts]
    assert min(errors) < 0.05


@pytest.mark.parametrize("content", [b"", b"not audio", Audio(np.zeros(0, "f"), 8000).wav()])
def test_read_raises_value_error_without_audio(content):
    with pytest.raises(ValueError, match="audio"):
        Audio.read(content)


def make_noise_bursts(intervals, gain=0.1, seconds=40, rate=8000):
    """Return low-level noise that is amplified to `gain` within `intervals`."""
    samples = np.random.default_rng(0).normal(0, gain / 300, seconds * rate).astype(np.float32)
    for start, end in intervals:
        samples[round(start * rate) : round(end * rate)] *= 300
    return samples


@pytest.mark.parametrize("gain", [0.1, 1e-4])
def test_directory_reader_splits_long_recording_at_silences(tmp_path, gain, monkeypatch):
    monkeypatch.setattr(silence_splitting, "DECODE_WINDOW_SECONDS", 8)
    speech_intervals = [(2, 8), (8.4, 15), (15.4, 21), (30, 33)]
    soundfile.write(tmp_path / "talk.wav", make_noise_bursts(speech_intervals, gain), 8000, "FLOAT")
    listing = create("corpus", tmp_path).read()
    for record, (start, end) in zip(listing.records, speech_intervals, strict=True):
        assert start - 0.4 < record.start <= start and end <= record.end < end + 0.4
        assert (record.id, record.text) == (f"talk@{record.start:.2f}", None)
    assert "talk.wav (4 clips, 23 of 40 s)" in listing.notes[0]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(st.tuples(st.integers(1, 200), st.integers(20, 1500)), min_size=1), st.floats(3, 30)
)
def test_clip_intervals_are_bounded_and_cover_all_speech(run_lengths, max_seconds):
    is_speech = np.concatenate([np.repeat([False, True], lengths) for lengths in run_lengths])
    clips = silence_splitting.find_clip_intervals(np.where(is_speech, 1, 1e-6), max_seconds)
    assert all(0.3 <= end - start <= max_seconds + 1e-6 for start, end in clips)
    assert all(first[1] <= second[0] for first, second in pairwise(clips))
    for interval in clips:
        start, end = (round(time / silence_splitting.FRAME_SECONDS) for time in interval)
        is_speech[start:end] = False
    assert not is_speech.any()


def test_directory_reader_reads_ids_transcripts_and_speakers(tmp_path):
    for name, seconds in [("ann/a.WAV", 2), ("ann/told.wav", 12), ("bob/a.wav", 2)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(Audio(make_chirp(8000, seconds), 8000).wav())
    for name in ("ann/._a.WAV", "bob/a.mp3", "bob/photo.jpg"):
        (tmp_path / name).write_bytes(b"not audio")
    (tmp_path / "ann/told.txt").write_text("Voilà,\nmy words.", "utf-16")

    def read_corpus(**options):
        return create("corpus", {"path": tmp_path, **options}).read()

    listing = read_corpus()
    assert [(r.id, r.text, r.speaker, r.end) for r in listing.records] == [
        ("ann/a", None, None, None),
        ("ann/told", "Voilà, my words.", None, None),
        ("bob/a.mp3", None, None, None),
        ("bob/a.wav", None, None, None),
    ]
    assert listing.notes[0].endswith(": bob/photo.jpg")
    assert "Speakers are unknown" in listing.notes[1]
    speakers = [record.speaker for record in read_corpus(speaker_folders=True).records]
    assert speakers == ["ann", "ann", "bob", "bob"]
    assert {r.speaker for r in read_corpus(speaker="me").records} == {"me"}
    [record] = read_corpus(path=tmp_path / "ann/told.wav").records
    assert record.text == "Voilà, my words."
