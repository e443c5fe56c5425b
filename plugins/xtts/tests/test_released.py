"""Opt-in, because it downloads weights that are under the Coqui Public Model License."""

import os

import jiwer
import pytest

from tts_audit import Audio, Prompt, Request, create, fetch_model

SAMPLE = "samples/en_sample.wav"
SENTENCES = ["We will meet again in the morning.", "Her brother keeps a small boat on the lake."]


@pytest.mark.skipif(os.getenv("TTS_AUDIT_RELEASED") != "1", reason="needs TTS_AUDIT_RELEASED=1")
def test_released_model_has_low_wer():
    backend = create("backend", "xtts")
    reference = Audio.read(fetch_model(backend.model, [SAMPLE]) / SAMPLE).cut(0, 10)
    requests = [Request(Prompt(sentence, reference, ""), [0, 1]) for sentence in SENTENCES]
    transcribe = create("transcriber", "whisper").load()
    normalize_text = jiwer.Compose([jiwer.RemovePunctuation(), jiwer.ToLowerCase()])
    for sentence, generations in zip(SENTENCES, backend.load().speak_many(requests), strict=True):
        assert [type(generation) for generation in generations] == [Audio, Audio], generations
        assert (
            jiwer.wer(normalize_text([sentence] * 2), normalize_text(transcribe(generations, "en")))
            < 0.3
        )
