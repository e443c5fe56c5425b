"""The inputs of the contract checks, and the comparison of their outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from tts_audit.api.audio import Audio
from tts_audit.api.backend import Accepts, Prompt
from tts_audit.api.records import Record

SENTENCES = ["The cat sat down.", "We saw a red boat.", "Take the long road."]


def sample_records() -> list[Record]:
    """Return three synthetic records of about a second, with different pitch, length and rate."""
    records = []
    for index, (text, rate) in enumerate(zip(SENTENCES, (16_000, 24_000, 44_100), strict=True)):
        time = np.arange(round((1.1 + 0.2 * index) * rate)) / rate
        phase = 2 * np.pi * (110 + 45 * index) * (time + 0.1 * time**2)
        harmonics = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
        envelope = 0.55 - 0.45 * np.cos(8 * np.pi * time / time[-1])
        waveform = 0.15 * harmonics * envelope + np.random.default_rng(index).normal(
            0, 0.003, len(time)
        )
        records.append(Record(f"hum{index}", Audio(waveform, rate).wav(), text, f"voice{index}"))
    return records


@dataclass(frozen=True)
class ContractContext:
    """The `records` and the settings with which `check_contract` was called."""

    records: Sequence[Record]
    tolerance: float
    deterministic: bool

    def __post_init__(self) -> None:
        if len(self.records) < 2 or not all(record.text for record in self.records):
            raise ValueError("`records` must be two or more records, each with a transcript")

    def load_clips(self) -> list[Audio]:
        """Return newly decoded audio, so that a comparison detects in-place changes to a copy."""
        return [record.audio() for record in self.records]

    def build_prompts(self, accepts: Accepts = "reference") -> list[Prompt]:
        """Return a new prompt for each record, restricted to what a backend `accepts`."""
        full_prompts = (
            Prompt(record.text or "", record.audio(), record.text or "", record.language)
            for record in self.records
        )
        return [prompt.restrict_to(accepts) for prompt in full_prompts]

    def is_close(self, first: Any, second: Any) -> bool:
        """Return whether `first` and `second` are equal, with nested arrays within `tolerance`."""
        if is_dataclass(first):
            return type(first) is type(second) and all(
                self.is_close(getattr(first, field.name), getattr(second, field.name))
                for field in fields(first)
            )
        if isinstance(first, list | tuple):
            return len(first) == len(second) and all(map(self.is_close, first, second))
        if hasattr(first, "shape") and hasattr(second, "shape"):
            first_array, second_array = convert_to_array(first), convert_to_array(second)
            max_distance = self.tolerance * np.linalg.norm(first_array)
            return first_array.shape == second_array.shape and bool(
                np.linalg.norm(first_array - second_array) <= max_distance
            )
        return bool(first == second)


def convert_to_array(values: Any) -> np.ndarray:
    """Return `values`, a tensor or an array-like, as a float64 array."""
    return np.asarray(values.detach().cpu().double() if hasattr(values, "cpu") else values, float)


def is_waveform(audio: object) -> bool:
    """Return whether `audio` is a nonempty `Audio` of finite float32 samples in one dimension."""
    return (
        isinstance(audio, Audio)
        and isinstance(audio.samples, np.ndarray)
        and (audio.samples.ndim, audio.samples.dtype) == (1, np.float32)
        and audio.samples.size > 0
        and bool(np.isfinite(audio.samples).all())
    )


WAVEFORM_DESCRIPTION = "an `Audio` of finite float32 samples in one dimension"
