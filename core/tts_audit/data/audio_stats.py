"""Computes the model-free statistics of a waveform."""

import numpy as np
from numpy.typing import NDArray

from tts_audit.api.audio import Audio, Seconds
from tts_audit.api.clips import AudioStats
from tts_audit.api.hashing import compute_digest, content_hash
from tts_audit.data.spectral_peaks import find_peaks
from tts_audit.toolkit.spectra import build_mel_filters, compute_power_spectra

RATE = 16_000
FFT_SIZE = 512
HOP_LENGTH = 160
BAND_COUNT = 16
MIN_PEAK_AMPLITUDE = 1e-5
MIN_POWER = np.float32(1e-20)
SILENCE_DB = 30
"""A frame this far below the clip's loud frames counts as silence."""
FINGERPRINT_SHAPE = (8, 32)
LAG_FRAMES = (2, 6, 18)
"""The change of the bands over these lags reflects reverberation and speaking style."""
REVISION = 7
"""Increment it when `compute_audio_stats` changes, to invalidate the cached statistics."""


def find_waveform_error(audio: Audio) -> str | None:
    """Return the reason why `audio` can't be speech, or None."""
    if audio.seconds < 0.05:
        return "empty"
    peak = np.ptp(audio.samples) / 2
    if not peak < 1000:
        return "not finite, or far over full scale"
    return "silent" if peak < MIN_PEAK_AMPLITUDE else None


def compute_audio_stats(audio: Audio) -> AudioStats:
    """Return the statistics of `audio`, for which `find_waveform_error` must return None."""
    samples = audio.at(RATE).samples
    power = compute_power_spectra(samples - samples.mean(), FFT_SIZE, HOP_LENGTH) + MIN_POWER
    energy = power.sum(1)
    quiet, loud = _compute_quantiles(energy, 0.05, 0.95)
    is_active = energy > loud * 10 ** (-SILENCE_DB / 10)
    bands = power @ build_mel_filters(RATE, FFT_SIZE, BAND_COUNT).T
    fingerprint, speech_duration = _compute_spectral_fingerprint(bands)
    # Skip the edge frames, since an abrupt cut has energy at every frequency.
    spectrum = power[2:-2].mean(0)
    return AudioStats(
        digest=compute_digest(content_hash(audio.samples.tobytes()), audio.rate),
        seconds=audio.seconds,
        speech_duration=speech_duration,
        silence_ratio=float(1 - is_active.mean()),
        high_band_ratio=float(power[:, FFT_SIZE * 4000 // RATE :].sum() / energy.sum()),
        # Parseval: half of the spectrum, under a window whose mean square is 3/8.
        speech_energy=float(np.sqrt(energy[is_active].mean() * 2 / (FFT_SIZE**2 * 3 / 8))),
        bandwidth=float(np.flatnonzero(spectrum >= 1e-6 * spectrum.max())[-1] * RATE / FFT_SIZE),
        snr_db=float(min(10 * np.log10(loud / quiet), 80)),
        profile=_compute_channel_profile(bands, is_active),
        spectral_fingerprint=fingerprint,
        peaks=find_peaks(power),
    )


def _compute_quantiles(frames: NDArray[np.float32], *fractions: float) -> NDArray[np.float64]:
    """Return `np.quantile(frames, fractions, axis=0)` without its overhead.

    That overhead would be a fifth of the time for a clip.
    """
    ordered, last_index = np.sort(frames, 0), len(frames) - 1
    quantiles = []
    for fraction in fractions:
        index, remainder = divmod(fraction * last_index, 1)
        lower, upper = ordered[int(index)], ordered[int(index) + 1]
        quantiles.append((1 - remainder) * lower + remainder * upper)
    return np.array(quantiles, float)


def _compute_channel_profile(
    bands: NDArray[np.float32], is_active: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Return two level quantiles of each of `bands`, and their mean change in active frames."""
    levels = np.log(bands + 1e-8 * bands.max())
    features = [*np.log(_compute_quantiles(bands, 0.1, 0.8))]
    for lag in LAG_FRAMES:
        changes = np.abs(levels[lag:] - levels[:-lag])[is_active[lag:] & is_active[:-lag]]
        features.append(changes.sum(0).reshape(4, -1).mean(1) / max(len(changes), 1))
    return np.concatenate(features, dtype=np.float32)


def _compute_spectral_fingerprint(
    bands: NDArray[np.float32],
) -> tuple[NDArray[np.float16], Seconds]:
    """Return a coarse unit-norm spectrogram of `bands`, and the duration that it spans.

    The span is set by the mean and standard deviation of the amplitude envelope, which are more
    stable than a silence threshold.
    """
    height, width = FINGERPRINT_SHAPE
    low_bands, times = bands[:, :height].astype(np.float64), np.arange(len(bands)) + 0.5
    envelope = np.sqrt(low_bands.sum(1))
    envelope /= envelope.sum()
    center = envelope @ times
    half_width = 2 * np.sqrt(envelope @ (times - center) ** 2) + 1
    edges = np.linspace(center - half_width, center + half_width, width + 1)
    sums = np.vstack([np.zeros(height), (low_bands**0.25).cumsum(0)])
    cells = np.diff([np.interp(edges, np.arange(len(sums)), band) for band in sums.T])
    cells -= 0.9 * cells.mean(1, keepdims=True)
    fingerprint = (cells / np.linalg.norm(cells)).ravel().astype(np.float16)
    return fingerprint, float(2 * half_width * HOP_LENGTH / RATE)
