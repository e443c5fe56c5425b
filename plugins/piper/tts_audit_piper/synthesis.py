"""Synthesis with piper-tts, from an ONNX model or a checkpoint."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import onnxruntime

from tts_audit import Audio, InputError, Prompt, Synthesizer, Unusable
from tts_audit_piper.upstream import import_upstream
from tts_audit_piper.voice import create_voice, escape_phoneme_markup


def load_onnx_session(onnx_path: Path, speaker_count: int) -> onnxruntime.InferenceSession:
    """Return a session of the voice at `onnx_path`, whose config lists `speaker_count` speakers."""
    # The core runs up to four texts concurrently, which is faster than one text on all cores.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max((os.cpu_count() or 1) // 4, 1)
    try:
        session = onnxruntime.InferenceSession(onnx_path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(
            f"{onnx_path} is not a Piper voice ({type(error).__name__}). "
            "Download or export it again.",
            "invalid_onnx_model",
        ) from error
    has_speaker_input = any(node.name == "sid" for node in session.get_inputs())
    if has_speaker_input != (speaker_count > 1):
        raise InputError(
            f"{onnx_path}.json belongs to another voice. Replace it.", "checkpoint_mismatch"
        )
    return session


class PiperSynthesizer(Synthesizer):
    """Synthesizes with `session`. Each generation runs in the context `seed_noise(seed)`."""

    def __init__(
        self,
        session: Any,
        voice_config: dict[str, Any],
        settings: dict[str, Any],
        seed_noise: Callable[[int], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._voice = create_voice(session, voice_config)
        self._settings = import_upstream("config").SynthesisConfig(**settings)
        self._seed_noise = seed_noise

    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> list[Audio]:
        text = escape_phoneme_markup(prompt.text)
        return [self._synthesize(text, seed) for seed in seeds]

    def _synthesize(self, text: str, seed: int) -> Audio:
        with self._seed_noise(seed):
            sentences = list(self._voice.synthesize(text, self._settings))
        parts = [Audio(sentence.audio_float_array, sentence.sample_rate) for sentence in sentences]
        if not parts:
            raise Unusable("no words to say")
        return Audio.join(parts)
