"""Detects whether one waveform is a copy of another."""

import numpy as np

from tts_audit.api.audio import Audio

COMPARISON_RATE, FRAME_LENGTH = 4000, 80
MIN_PHASE_CORRELATION = 0.4
MIN_MATCHING_FRAMES = 8
"""Any two clicks correlate, so a match must span several frames."""


def is_waveform_copy(one: Audio, other: Audio, correlation: float) -> bool:
    """Return whether `one` and `other` correlate above `correlation` at some offset.

    Their whitened spectra must correlate too, so that a shared pitch is not a match.
    """
    first, second = (
        waveform - np.median(waveform)
        for waveform in (one.at(COMPARISON_RATE).samples, other.at(COMPARISON_RATE).samples)
    )
    fft_size = 1 << (len(first) + len(second)).bit_length()
    cross_spectrum = np.fft.rfft(first, fft_size) * np.fft.rfft(second, fft_size).conj()
    unweighted, whitened = (
        np.abs(np.fft.irfft(spectrum))
        for spectrum in (cross_spectrum, np.exp(1j * np.angle(cross_spectrum)))
    )
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    if unweighted.max() <= correlation * scale or whitened.max() <= MIN_PHASE_CORRELATION:
        return False
    shifted = np.roll(np.pad(second, (0, fft_size - len(second))), unweighted.argmax())
    first_frames, second_frames = (
        waveform[: len(first) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)
        for waveform in (first, shifted)
    )
    energy = np.linalg.norm(first_frames, axis=1) * np.linalg.norm(second_frames, axis=1)
    is_correlated = np.abs((first_frames * second_frames).sum(1)) > 0.7 * energy
    is_audible = energy > 1e-4 * energy.max(initial=0)
    return bool((is_correlated & is_audible).sum() >= MIN_MATCHING_FRAMES)
