"""Converts the waveform objects of Python's audio libraries."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tts_audit.api.audio import Audio, Hertz


def convert_to_audio(value: Any, rate: Hertz | None = None) -> Audio:
    """Return `value` as mono `Audio`, or raise `ValueError`.

    `value` is an `Audio`, a tuple of samples and sample rate in either order, a Hugging Face audio
    mapping, or an array or tensor whose sample rate is `rate`.
    """
    if isinstance(value, Audio):
        value, rate = value.samples, value.rate
    elif isinstance(value, Mapping):
        value, rate = value.get("array", value.get("audio")), value.get("sampling_rate", rate)
    elif isinstance(value, tuple) and len(value) == 2:
        value, rate = value[::-1] if np.isscalar(value[0]) else value
    if hasattr(value, "detach"):
        value = (value.float() if value.is_floating_point() else value).detach().cpu()
    samples = np.asarray(value).squeeze()
    if samples.dtype.kind not in "fi" or samples.ndim not in (1, 2) or not rate:
        raise ValueError("is not a waveform with a sample rate; give `(samples, rate)`")
    if samples.dtype.kind == "i":
        samples = samples / -float(np.iinfo(samples.dtype).min)
    if samples.ndim == 2:
        samples = samples.mean(int(np.argmin(samples.shape)))
    return Audio(samples.astype(np.float32), int(rate))


def convert_to_file_bytes(value: Any, base_directory: Path) -> bytes:
    """Return the data set cell `value` as the bytes of an audio file, or `b""` if it has no audio.

    A relative path in `value` is resolved against `base_directory`.
    """
    try:
        if isinstance(value, Mapping) and "sampling_rate" not in value:
            return value.get("bytes") or (base_directory / value["path"]).read_bytes()
        return value if isinstance(value, bytes) else convert_to_audio(value).wav()
    except (KeyError, OSError, TypeError, ValueError):
        return b""
