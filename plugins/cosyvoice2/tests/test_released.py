"""Downloads the released model, and checks by speech recognition that it says the text."""

import os

import jiwer
import pytest

from tts_audit import Audio, Prompt, create

pytestmark = pytest.mark.skipif(
    os.environ.get("TTS_AUDIT_RELEASED") != "1", reason="set TTS_AUDIT_RELEASED=1 to run it"
)
TEXT = "The children walked along the river and talked about the weather."
REFERENCE_TRANSCRIPT = "希望你以后能够做的比我还好呦。"
"""The transcript of the clip in upstream's repository."""


def test_released_model_has_low_wer(source):
    clip = source.cosyvoice.parent / "asset/zero_shot_prompt.wav"
    assert clip.is_file(), "set COSYVOICE_SOURCE to an official clone: it has the reference clip"
    transcribe = create("transcriber", "whisper").load()
    prompt = Prompt(TEXT, Audio.read(clip), REFERENCE_TRANSCRIPT)

    generations = create("backend", "cosyvoice2").load().speak(prompt, range(3))

    assert all(isinstance(generation, Audio) for generation in generations), generations
    normalize_text = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    assert (
        jiwer.wer(normalize_text([TEXT] * 3), normalize_text(transcribe(generations, "en"))) <= 0.25
    )
