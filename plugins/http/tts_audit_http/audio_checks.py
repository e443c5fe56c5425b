"""Waveform measurements for the preflight."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tts_audit import Audio, Seconds

SAMPLE_RATE = 16_000
FRAME_LENGTH = 1024
HOP_LENGTH = 160
BAND_EDGES = np.unique(np.geomspace(4, FRAME_LENGTH // 2, 48).astype(int))[:-1]
PITCH_LAGS = slice(SAMPLE_RATE // 500, SAMPLE_RATE // 60)


def is_silent(audio: Audio) -> bool:
    """Return whether `audio` is non-finite or varies by no more than 16-bit quantization noise."""
    return not (np.isfinite(audio.samples).all() and audio.samples.std() > 5e-5)


def is_same_waveform(first: Audio, second: Audio) -> bool:
    """Return whether `second` differs from `first` by at most 1% of its RMS amplitude."""
    if (first.rate, len(first.samples)) != (second.rate, len(second.samples)):
        return False
    error = np.linalg.norm(first.samples - second.samples)
    return bool(error <= 0.01 * np.linalg.norm(first.samples))


def measure_speech_duration(audio: Audio) -> Seconds:
    """Return the duration of `audio` in seconds, excluding silence."""
    return len(_select_active_frames(audio)) * HOP_LENGTH / SAMPLE_RATE


def ends_abruptly(audio: Audio) -> bool:
    """Return whether the last 40 ms of `audio` exceed a quarter of its RMS amplitude."""
    return bool(audio.samples[-audio.rate // 25 :].std() > 0.25 * audio.samples.std())


def shift_pitch(audio: Audio, factor: float) -> Audio:
    """Return `audio` with its pitch scaled by `factor`.

    The duration is unchanged, so that the clip stays within the server's limits.
    """
    samples = Audio(audio.samples, round(audio.rate * factor)).at(audio.rate).samples
    samples = samples[: len(audio.samples)]
    return Audio(np.pad(samples, (0, len(audio.samples) - len(samples))), audio.rate)


def extract_voice_features(audio: Audio) -> NDArray[np.float64]:
    """Return the log mean spectrum, log level, log pitch period and log duration of `audio`."""
    frames = _select_active_frames(audio)
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME_LENGTH))) ** 2
    bands = np.add.reduceat(power, BAND_EDGES, axis=1)
    spectrum = np.log(bands + 1e-6 * bands.mean() + 1e-20).mean(0)
    period = np.fft.irfft(power)[:, PITCH_LAGS].argmax(1) + PITCH_LAGS.start
    scalar_features = spectrum.mean(), np.log(np.median(period)), np.log(audio.seconds)
    return np.concatenate([spectrum - spectrum.mean(), scalar_features])


def _select_active_frames(audio: Audio) -> NDArray[np.float32]:
    """Return the frames of `audio` whose level is at least 10% of the 95th percentile."""
    padded_samples = np.pad(audio.at(SAMPLE_RATE).samples, FRAME_LENGTH // 2 + 1)
    frames = sliding_window_view(padded_samples, FRAME_LENGTH)[::HOP_LENGTH]
    levels = frames.std(1)
    return frames[levels >= 0.1 * np.quantile(levels, 0.95)]
