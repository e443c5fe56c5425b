"""Records whose audio has been decoded and measured."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tts_audit.api.audio import Seconds
from tts_audit.api.hashing import compute_digest
from tts_audit.api.records import Record


@dataclass(frozen=True, eq=False)
class AudioStats:
    """The model-free features of a waveform, computed once when a corpus is scanned."""

    digest: str
    """A hash of the decoded samples."""
    seconds: Seconds
    speech_duration: Seconds
    """The approximate duration of the speech, without the surrounding silence."""
    silence_ratio: float
    high_band_ratio: float
    """The fraction of the energy above 4 kHz."""
    speech_energy: float
    """The RMS amplitude outside silence."""
    bandwidth: float
    """The highest frequency, in hertz, that holds any speech."""
    snr_db: float
    """The level of the loudest frames over the quietest, in decibels."""
    profile: NDArray[np.float32]
    """Channel features: each band's level in loud and quiet frames, and its rate of change."""
    spectral_fingerprint: NDArray[np.float16]
    """A coarse unit-norm spectrogram, robust to gain, resampling and lossy coding."""
    peaks: NDArray[np.int32]
    """The spectral peaks, for detecting excerpts."""


@dataclass(frozen=True, eq=False)
class Clip:
    """A record with the statistics of its decoded audio."""

    record: Record
    stats: AudioStats

    @cached_property
    def key(self) -> str:
        """A hash of the model's inputs: audio, text and language, but not id, path or speaker."""
        return compute_digest(self.stats.digest, self.record.text, self.record.language)

    @property
    def covariates(self) -> list[float]:
        """The features that affect a clip's difficulty for any model."""
        stats = self.stats
        speaking_rate = (len(self.record.text or "") + 1) / stats.speech_duration
        values = [stats.seconds, speaking_rate, stats.high_band_ratio + 1e-5, stats.speech_energy]
        return [*map(math.log, values), stats.silence_ratio]

    @property
    def location(self) -> str:
        """The record's origin, or else its id, for messages."""
        return self.record.origin or self.record.id


@dataclass(frozen=True)
class Bins:
    """A slicing of the results: `measure` returns a clip's value, and `edges` bound the bins."""

    measure: Callable[[Clip], float | None]
    edges: Sequence[float]
    unit: str = ""
    meaning: str = ""
    """A sentence for the report."""
