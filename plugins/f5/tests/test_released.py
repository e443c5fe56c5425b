"""Downloads the released weights: TTS_AUDIT_RELEASED=1 pytest plugins/f5/tests/test_released.py"""

import os
import re
from importlib.resources import files

import jiwer
import pytest

from tts_audit import Audio, Prompt, create


@pytest.mark.skipif(os.getenv("TTS_AUDIT_RELEASED") != "1", reason="needs TTS_AUDIT_RELEASED=1")
def test_released_model_has_low_wer():
    text = "please leave the green box by the front door before you go home"
    clip = Audio.read((files("f5_tts") / "infer/examples/basic/basic_ref_en.wav").read_bytes())
    transcribe = create("transcriber", "whisper").load()
    prompt = Prompt(f"{text.capitalize()}.", clip, transcribe([clip], "en")[0])
    for transcript in transcribe(create("backend", "f5").load().speak(prompt, [0, 1]), "en"):
        assert jiwer.wer(text, re.sub("[^a-z ]", "", transcript.lower())) < 0.25, transcript
