"""Preprocesses a prompt like upstream's inference, but in memory and without truncation."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from f5_tts.model.utils import convert_char_to_pinyin
from torchaudio.transforms import Resample

from tts_audit import Audio, Prompt, Unusable
from tts_audit_f5.limits import HOP_LENGTH, REFERENCE_LIMITS, SAMPLE_RATE, TRAINING_LIMITS

with warnings.catch_warnings(action="ignore"):  # pydub warns about FFmpeg, which is not needed.
    from pydub import AudioSegment, silence

MIN_REFERENCE_RMS = 0.1
MAX_UNKNOWN_SYMBOL_FRACTION = 0.1
EDGE_SILENCE_DBFS = -42


@dataclass(frozen=True)
class Conditioning:
    """The model inputs that all seeds of a prompt share."""

    waveform: torch.Tensor
    """The reference, `[1, samples]` at `SAMPLE_RATE`."""
    tokens: torch.Tensor
    """The reference's transcript followed by the text to synthesize, `[1, tokens]`."""
    frame_count: int
    """The total number of mel frames in the reference and the generation."""
    gain: float
    """The factor by which the reference was amplified."""


def prepare_conditioning(prompt: Prompt, vocabulary: Mapping[str, int]) -> Conditioning:
    """Return the model inputs for `prompt`. Raise `Unusable` if upstream would corrupt it."""
    if reason := REFERENCE_LIMITS.find_violation(prompt.reference.seconds, prompt.reference_text):
        raise Unusable(reason)
    text = re.sub(r"(?<=[;:,.!?])\s+", " ", prompt.text).strip()
    if not text or not prompt.reference_text.strip():
        raise Unusable("no transcript")

    reference = _trim_silence(prompt.reference)
    rms = float(np.sqrt(np.mean(reference.samples**2)))
    gain = max(1.0, MIN_REFERENCE_RMS / rms)
    waveform = resample_to_model_rate(reference) * gain

    reference_text = _terminate_sentence(prompt.reference_text)
    tokens = _tokenize_text(reference_text + text, vocabulary)

    reference_frames = waveform.shape[1] // HOP_LENGTH
    frames_per_byte = reference_frames / len(reference_text.encode())
    text_bytes = len(text.encode())
    speed = 0.3 if text_bytes < 10 else 1.0
    generated_frames = int(frames_per_byte * text_bytes / speed)
    frame_count = max(reference_frames + max(generated_frames, 2), tokens.shape[1] + 1)
    if frame_count * HOP_LENGTH / SAMPLE_RATE > TRAINING_LIMITS.longest:
        raise Unusable(f"reference and answer together longer than {TRAINING_LIMITS.longest:g} s")
    return Conditioning(waveform, tokens, frame_count, gain)


def resample_to_model_rate(audio: Audio) -> torch.Tensor:
    """Return `audio` as `[1, samples]` at `SAMPLE_RATE`."""
    return Resample(audio.rate, SAMPLE_RATE)(torch.tensor(audio.samples)[None])


def _trim_silence(audio: Audio) -> Audio:
    """Return `audio` with long pauses shortened, silent edges removed and 50 ms of padding."""
    chunks = silence.split_on_silence(
        AudioSegment(audio.wav()), 1000, silence_thresh=-50, keep_silence=1000, seek_step=10
    )
    segment = sum(chunks, AudioSegment.silent(0))
    leading_ms = silence.detect_leading_silence(segment, EDGE_SILENCE_DBFS)
    segment = segment[leading_ms:]
    if trailing_ms := silence.detect_leading_silence(segment.reverse(), EDGE_SILENCE_DBFS):
        segment = segment[: len(segment) - trailing_ms]
    min_seconds = REFERENCE_LIMITS.shortest
    if segment.duration_seconds < min_seconds:
        raise Unusable(f"less than {min_seconds:g} s of it is louder than {EDGE_SILENCE_DBFS} dBFS")
    segment += AudioSegment.silent(50)
    samples = np.divide(segment.get_array_of_samples(), 32768, dtype=np.float32)
    return Audio(samples, segment.frame_rate)


def _terminate_sentence(transcript: str) -> str:
    """Return `transcript` with upstream's sentence ending, including its double space.

    The byte count of the result determines the duration of the generation.
    """
    if transcript.endswith("。"):
        return transcript
    if transcript.endswith(". "):
        return transcript + " "
    return transcript.removesuffix(".") + ".  "


def _tokenize_text(text: str, vocabulary: Mapping[str, int]) -> torch.Tensor:
    [symbols] = convert_char_to_pinyin([text])
    is_unknown = [symbol not in vocabulary for symbol in symbols if symbol.isalnum()]
    if sum(is_unknown) > MAX_UNKNOWN_SYMBOL_FRACTION * len(is_unknown):
        raise Unusable("text outside the model's vocabulary")
    return torch.tensor([[vocabulary.get(symbol, 0) for symbol in symbols]])
