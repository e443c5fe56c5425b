"""Forced alignment and transcription, against exhaustive search and transformers."""

from itertools import groupby, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_audit import Audio, InputError, Unusable, create
from tts_audit_standard.speech import ctc
from tts_audit_standard.speech.viterbi import align_tokens
from tts_audit_standard.speech.whisper import _split_into_windows

WHISPER_TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def speech():
    listing = create("corpus", {"format": "generated", "speakers": 2, "sentences": 2}).read()
    return [(record.audio().at(16000), record.text) for record in listing.records]


@pytest.fixture(scope="module")
def segmenter():
    return create("segmenter", "ctc")


@pytest.fixture(scope="module")
def whisper():
    return create("transcriber", {"name": "whisper", "model": WHISPER_TINY}).load()


def make_silence(seconds):
    return Audio(np.zeros(round(seconds * 16000), np.float32), 16000)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 2), min_size=1, max_size=4), st.integers(1, 6), st.integers(0, 99))
def test_viterbi_matches_exhaustive_search(tokens, frames, seed):
    log_probs = np.log(np.random.default_rng(seed).dirichlet([1, 1, 1], frames))
    paths = [
        path
        for path in product(range(3), repeat=frames)
        if [token for token, _ in groupby(path) if token] == tokens
    ]
    if not paths:
        with pytest.raises(Unusable, match="too long"):
            align_tokens(log_probs, tokens, blank=0)
        return
    actual = np.zeros(frames, int)
    for token, (start, end) in zip(tokens, align_tokens(log_probs, tokens, blank=0), strict=True):
        actual[start:end] = token
    assert tuple(actual) == max(paths, key=lambda path: log_probs[range(frames), path].sum())


@pytest.fixture(scope="module")
def library_decoding(segmenter, speech):
    """Return the library's greedy transcript of the first clip, with word offsets in frames."""
    network, processor = ctc._load_model(segmenter.model)
    inputs = processor(audio=speech[0][0].samples, sampling_rate=16000, return_tensors="pt")
    with torch.inference_mode():
        best_tokens = network(**inputs).logits[0].argmax(-1)
    return processor.tokenizer.decode(best_tokens, output_word_offsets=True)


@pytest.mark.slow
def test_ctc_word_timings_match_library_decoder(segmenter, speech, library_decoding):
    audio = speech[0][0]
    expected = [
        (w["start_offset"] / 50, w["end_offset"] / 50) for w in library_decoding.word_offsets
    ]
    words = segmenter.words(audio.at(44100), library_decoding.text)
    assert len(words) >= 3
    np.testing.assert_allclose([(w.start, w.end) for w in words], expected, atol=0.041)


@pytest.mark.slow
def test_ctc_excludes_silence_between_sentences(segmenter, speech):
    (first, first_text), (second, second_text) = speech[0], speech[3]
    audio = Audio.join([make_silence(0.5), first, make_silence(1), second])
    words = segmenter.words(Audio(audio.samples * 1e-4, audio.rate), f"{first_text} {second_text}")
    last, following = words[len(first_text.split()) - 1 :][:2]
    assert words[0].start == pytest.approx(0.5, abs=0.15)
    assert last.end == pytest.approx(0.5 + first.seconds, abs=0.25)
    assert following.start == pytest.approx(1.5 + first.seconds, abs=0.15)


@pytest.mark.slow
def test_ctc_timings_are_robust_to_numbers_and_punctuation(segmenter, speech, library_decoding):
    audio, text = speech[0][0], library_decoding.text
    unformatted = segmenter.words(audio, text)
    first, second, _, *rest = text.split()
    formatted_words = [f"“{first.title()},", second.upper(), "42", "—", *rest]
    words = segmenter.words(audio, " ".join(formatted_words))
    assert [word.text for word in words] == formatted_words
    assert words[3].start == words[3].end == words[2].end
    del words[3]
    np.testing.assert_allclose([w.start for w in words], [w.start for w in unformatted], atol=0.1)


@pytest.mark.slow
def test_ctc_caches_alignments(segmenter, speech, monkeypatch):
    audio, text = speech[0]
    words = segmenter.words(audio, text)
    monkeypatch.setattr(ctc, "_align_words", lambda *_: [])
    assert create("segmenter", "ctc").words(Audio(audio.samples.copy(), 16000), text) == words
    assert segmenter.words(audio.cut(0.1), text) == segmenter.words(audio, "other words") == []


@pytest.mark.parametrize(
    ("seconds", "text", "reason"),
    [(0.01, "hi", "only clips"), (121, "hi", "only clips"), (1, "…", "no words")],
)
def test_ctc_raises_unusable_for_unalignable_input(segmenter, seconds, text, reason):
    with pytest.raises(Unusable, match=reason):
        segmenter.words(make_silence(seconds), text)


@pytest.mark.slow
def test_whisper_transcripts_match_library_pipeline(whisper, speech):
    import transformers

    clips = [audio for audio, _ in speech[2:]]
    pipeline = transformers.pipeline("automatic-speech-recognition", WHISPER_TINY)
    settings = {"language": "en", "task": "transcribe", "num_beams": 1}
    normalized = [clip.samples / np.abs(clip.samples).max() for clip in clips]
    outputs = [pipeline(samples, generate_kwargs=settings) for samples in normalized]
    first, second = (output["text"].strip() for output in outputs)
    assert first != second
    assert whisper([clips[0].at(48000), make_silence(1), clips[1]], "en-GB") == [first, "", second]


@pytest.mark.slow
def test_whisper_rejects_unsupported_language(whisper):
    with pytest.raises(InputError, match="'xx'") as caught:
        whisper([make_silence(1)], "xx")
    assert caught.value.code == "unsupported_language"


def test_split_into_windows_cuts_at_silence_and_keeps_all_samples():
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * 16000).astype(np.float32)
    for second in (24, 51):
        samples[second * 16000 : second * 16000 + 4000] = 0
    windows = _split_into_windows(Audio(samples, 16000))
    assert [round(window.seconds) for window in windows] == [24, 27, 19]
    np.testing.assert_array_equal(Audio.join(windows).samples, samples)


@pytest.mark.parametrize(("kind", "name"), [("segmenter", "ctc"), ("transcriber", "whisper")])
def test_fingerprint_depends_on_weights_and_create_does_not_download(
    kind, name, tmp_path, monkeypatch
):
    monkeypatch.setattr("tts_audit.toolkit.models._download", None)
    create(kind, name)
    fingerprints = []
    for directory, weights in [("a", b"1"), ("b", b"1"), ("c", b"2")]:
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "model.safetensors").write_bytes(weights)
        fingerprints.append(
            create(kind, {"name": name, "model": str(tmp_path / directory)}).fingerprint()
        )
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


@pytest.mark.parametrize("file", ["pytorch_model.bin", "model.safetensors"])
def test_whisper_rejects_corrupt_weights(tmp_path, file):
    import transformers

    transformers.WhisperConfig().save_pretrained(tmp_path)
    (tmp_path / file).write_bytes(b"not weights")
    with pytest.raises(InputError) as caught:
        create("transcriber", {"name": "whisper", "model": str(tmp_path)}).load()
    assert caught.value.code == "invalid_model"
