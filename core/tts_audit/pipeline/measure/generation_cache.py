"""Reads and writes generations in the store."""

import io

import numpy as np
import soundfile

from tts_audit.api.audio import Audio
from tts_audit.api.backend import Failure, Generation
from tts_audit.data.audio_stats import find_waveform_error
from tts_audit.runtime.store import Store

FLAC_RATE = 48_000
"""Only a label in the file. FLAC can't encode every rate, so the entry has the true one."""


def load_generation(store: Store, key: str) -> Generation:
    """Return the generation at `key`, or a transient `Failure` if there is none."""
    if (entry := store.get("generations", key)) is None:
        return Failure("not generated", transient=True)
    if "reason" in entry:
        return Failure(**entry)
    if (samples := entry.get("samples")) is None:  # Version 0.1.0 stored them uncompressed.
        samples = soundfile.read(io.BytesIO(entry["flac"]), dtype="float32")[0]
    return Audio(samples.astype(np.float32) * np.float32(entry["peak"]), entry["rate"])


def save_generation(store: Store, key: str, generation: Generation) -> None:
    """Store `generation` at `key`. Empty, silent or non-finite audio is stored as a `Failure`."""
    if isinstance(generation, Failure):
        store.put("generations", key, vars(generation))
        return
    samples = np.asarray(generation.samples, np.float32).ravel()
    if error := find_waveform_error(Audio(samples, generation.rate)):
        store.put("generations", key, vars(Failure(error)))
        return
    peak, file = float(np.abs(samples).max()), io.BytesIO()
    soundfile.write(file, samples / peak, FLAC_RATE, "PCM_16", format="FLAC")
    flac = np.frombuffer(file.getbuffer(), np.uint8)
    store.put("generations", key, {"flac": flac, "peak": peak, "rate": int(generation.rate)})


def is_pending(store: Store, key: str) -> bool:
    """Return whether the generation at `key` is missing, or is a failure to retry."""
    entry = store.get("generations", key)
    return entry is None or entry.get("transient", False)


def has_audio(store: Store, key: str) -> bool:
    """Return whether the generation at `key` exists and is no failure."""
    entry = store.get("generations", key)
    return entry is not None and "reason" not in entry
