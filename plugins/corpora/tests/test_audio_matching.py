"""Excerpts and speed copies of synthetic speech are detected, and other clips are not."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter

from tts_audit import Audio, Record, create
from tts_audit.api.clips import Clip
from tts_audit.data import spectral_peaks
from tts_audit.data.audio_stats import compute_audio_stats
from tts_audit.runtime.store import Store
from tts_audit_corpora.related.excerpts import find_excerpts
from tts_audit_corpora.related.relations import normalize_transcript
from tts_audit_corpora.related.speed_copies import is_speed_copy
from tts_audit_mini.corpus import SLOTS

STORE = Store(Path("absent"), writable=False)


def make_clip(audio):
    record = Record("id", audio.wav(), "text")
    return Clip(record, compute_audio_stats(record.audio()))


def generate_clips(count):
    corpus = create("corpus", {"format": "generated", "speakers": 1, "sentences": count})
    return [make_clip(record.audio()) for record in corpus.read().records]


@cache
def get_clips():
    return generate_clips(6)


@settings(max_examples=15)
@given(
    index=st.integers(0, 5),
    start=st.floats(0, 0.5),
    gain=st.floats(0.1, 1),
    sampling_rate=st.sampled_from([8000, 16_000, 44_100]),
    padding=st.integers(0, 9000),
)
def test_find_excerpts_returns_only_the_source(index, start, gain, sampling_rate, padding):
    clips = get_clips()
    part = clips[index].record.audio().cut(start, start + 1).at(sampling_rate)
    excerpt = make_clip(Audio(np.pad(part.samples * gain, (padding, 0)), sampling_rate))
    pairs = find_excerpts([*clips, excerpt], (), STORE)
    assert [set(pair) for pair in pairs] == [{clips[index], excerpt}]


@pytest.mark.parametrize(("shared_seconds", "expected_count"), [(1.2, 1), (0.3, 0)])
def test_find_excerpts_allows_only_a_short_overlap(shared_seconds, expected_count):
    audio = Audio.join([clip.record.audio() for clip in get_clips()[:3]])
    clips = [make_clip(audio.cut(0, 3 + shared_seconds)), make_clip(audio.cut(3))]
    assert len([*find_excerpts(clips, (), STORE)]) == expected_count


def test_find_peaks_returns_local_maxima():
    power = np.random.default_rng(0).exponential(size=(90, 257)).astype(np.float32)
    frames, bins = np.divmod(spectral_peaks.find_peaks(power), spectral_peaks.BIN_COUNT)
    band = power[:, spectral_peaks.MIN_BIN : spectral_peaks.MAX_BIN]
    is_maximum = band == maximum_filter(band, 2 * spectral_peaks.PEAK_RADIUS + 1, mode="constant")
    assert is_maximum[frames, bins - spectral_peaks.MIN_BIN].all()
    assert len(frames) > is_maximum.sum() / 2


@pytest.mark.parametrize("factor", [0.85, 1.01, 1.1])
def test_is_speed_copy_finds_padded_speed_change(factor):
    clip = get_clips()[0]
    audio = clip.record.audio()
    copy = Audio(np.pad(audio.samples, (5000, 900)), round(audio.rate * factor)).at(16_000)
    assert is_speed_copy(clip, make_clip(copy), STORE)


def test_is_speed_copy_finds_tempo_change():
    clip = get_clips()[0]
    audio = clip.record.audio()
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="flt", sample_rate=audio.rate, layout="mono")
    graph.link_nodes(source, graph.add("atempo", "1.1"), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(audio.samples[None], "flt", "mono")
    frame.sample_rate = audio.rate
    graph.push(frame)
    graph.push(None)
    chunks = []
    with suppress(av.EOFError):
        while True:
            chunks.append(graph.pull().to_ndarray()[0])
    samples = np.concatenate(chunks)
    assert is_speed_copy(clip, make_clip(Audio(samples, audio.rate)), STORE)


def test_rerecordings_of_same_text_are_not_copies(monkeypatch):
    monkeypatch.setattr("tts_audit_mini.corpus.SLOTS", [slot.split()[1] for slot in SLOTS])
    first, *others = recordings = generate_clips(10)
    assert not any(is_speed_copy(first, other, STORE) for other in others)
    assert not [*find_excerpts(recordings, (), STORE)]


def test_normalize_transcript_ignores_only_case_and_punctuation():
    assert normalize_transcript("It's  LATE, Zoë!") == normalize_transcript("its late zoe\u0308")
    assert normalize_transcript("कि") != normalize_transcript("का")
