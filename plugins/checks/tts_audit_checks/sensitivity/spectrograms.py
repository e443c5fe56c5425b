"""Compares waveforms by their spectrograms, which survive a vocoder or a codec."""

import numpy as np

from tts_audit import Audio, Floats, build_mel_filters, compute_power_spectra

SAMPLING_RATE = 8000
FFT_SIZE = 256
HOP_LENGTH = 80
BAND_COUNT = 32
POWER_FLOOR = 1e-5
"""Relative to the peak power. Vocoders and codecs do not preserve what lies below it."""
SMOOTHING_FRAMES = 21


def correlate_spectrograms(original: Audio, generation: Audio) -> float:
    """Return the correlation of `original` with the best-matching window of `generation`.

    Only a constant offset is searched. Two utterances of one text drift apart in time, whereas a
    resynthesized recording stays aligned with its source in every frame.
    """
    original_levels = _compute_log_mel(original)
    levels = _compute_log_mel(generation)
    original_features = _subtract_moving_average(original_levels)
    offset = _find_offset(original_features, _subtract_moving_average(levels))
    start = max(offset, 0)
    end = min(offset + len(original_levels), len(levels))
    # The window is cut first, or padding around it would distort its moving average.
    features = _subtract_moving_average(levels[start:end])
    product = (original_features[start - offset : end - offset] * features).sum()
    return float(product / (np.linalg.norm(original_features) * np.linalg.norm(features) + 1e-6))


def _find_offset(original_features: Floats, features: Floats) -> int:
    """Return the frame of `features` at which `original_features` begins. It may be negative."""
    from scipy.signal import fftconvolve

    # Clipping keeps one steep edge, such as the end of padding, from deciding.
    kernel, signal = (values.clip(-1, 1) for values in (original_features[::-1], features))
    products = fftconvolve(signal, kernel, axes=0).sum(1)
    return int(products.argmax()) - (len(original_features) - 1)


def _compute_log_mel(audio: Audio) -> Floats:
    """Return the log-mel spectrogram `[frames, bands]`."""
    spectra = compute_power_spectra(audio.at(SAMPLING_RATE).samples, FFT_SIZE, HOP_LENGTH)
    power = spectra @ build_mel_filters(SAMPLING_RATE, FFT_SIZE, BAND_COUNT).T
    return np.log(power.astype(np.float64) + POWER_FLOOR * power.max() + 1e-30)


def _subtract_moving_average(levels: Floats) -> Floats:
    """Remove the gain, the channel and the voice's average spectrum from `levels`."""
    from scipy.ndimage import uniform_filter1d

    return levels - uniform_filter1d(levels, SMOOTHING_FRAMES, axis=0)
