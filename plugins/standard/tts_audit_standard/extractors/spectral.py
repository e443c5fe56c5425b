"""Spectral features, which need no model."""

from abc import abstractmethod

import numpy as np
from pydantic import Field

from tts_audit import Audio, Encoder, Extractor, Floats, build_mel_filters, compute_power_spectra

SAMPLING_RATE = 16_000
FFT_SIZE = 512
HOP_LENGTH = 320
MEL_BAND_COUNT = 80
ENVELOPE_COEFFICIENT_COUNT = 24
LOUDNESS_EXPONENT = 0.15
MIN_RELATIVE_POWER = 1e-8
"""The power floor as a fraction of the clip's peak, so that it is independent of the gain."""


def compute_log_mel(audio: Audio) -> Floats:
    """Return the log-mel spectrogram `[frames, bands]` of `audio`, minus its mean."""
    spectra = compute_power_spectra(audio.at(SAMPLING_RATE).samples, FFT_SIZE, HOP_LENGTH)
    power = spectra @ build_mel_filters(SAMPLING_RATE, FFT_SIZE, MEL_BAND_COUNT).T
    log_power = np.log(np.maximum(power, power.max() * MIN_RELATIVE_POWER + 1e-30))
    return log_power - log_power.mean()


class Spectral(Extractor):
    """The base of extractors that compute features from one clip with NumPy."""

    thread_safe = True

    def load(self) -> Encoder:
        import torch

        return lambda clips: [
            torch.from_numpy(self.compute_features(clip)).float() for clip in clips
        ]

    @abstractmethod
    def compute_features(self, audio: Audio) -> Floats:
        """Return the features `[layers, frames, dim]` of `audio`."""


class Mel(Spectral):
    """An 80-band log-mel spectrogram, 50 frames a second."""

    name = "mel"

    def compute_features(self, audio: Audio) -> Floats:
        return compute_log_mel(audio)[None]


class Mfcc(Spectral):
    """Mel-frequency cepstral coefficients, 50 frames a second."""

    name = "mfcc"

    coefficients: int = Field(20, ge=2, le=MEL_BAND_COUNT)
    """The number of coefficients to keep."""

    def compute_features(self, audio: Audio) -> Floats:
        from scipy.fft import dct

        return dct(compute_log_mel(audio), norm="ortho")[None, :, : self.coefficients]


class Contours(Spectral):
    """Eight layers of spectrum, pitch and energy features, each relative to the clip's mean."""

    name = "contours"

    def compute_features(self, audio: Audio) -> Floats:
        from scipy.fft import dct
        from scipy.ndimage import uniform_filter1d

        log_power = compute_log_mel(audio)
        spectrum = _subtract_mean(log_power)
        energy = spectrum.mean(1, keepdims=True)
        cepstrum = dct(spectrum, norm="ortho")[:, :ENVELOPE_COEFFICIENT_COUNT]
        # The fine structure across adjacent bands is the harmonics, which depend on the pitch.
        pitch = spectrum - uniform_filter1d(spectrum, 7, axis=1)
        # A Gaussian encoding, so that the cosine of two energies decreases with their distance.
        bin_centers = np.linspace(-4, 4, MEL_BAND_COUNT, dtype=np.float32)
        energy_encoding = np.exp(-2 * (_divide_by_std(energy) - bin_centers).clip(-5, 5) ** 2)
        layers = [
            spectrum,
            spectrum - energy,
            _subtract_mean(np.exp(LOUDNESS_EXPONENT * log_power)),
            _divide_by_std(cepstrum, 0.5),
            _divide_by_std(cepstrum - uniform_filter1d(cepstrum, 25, axis=0)),
            np.diff(uniform_filter1d(cepstrum, 3, axis=0), axis=0, prepend=cepstrum[:1]),
            pitch,
            energy_encoding,
        ]
        features = np.zeros((len(layers), *log_power.shape), np.float32)
        for padded, layer in zip(features, layers, strict=True):
            padded[:, : layer.shape[1]] = layer
        return features


def _subtract_mean(frames: Floats) -> Floats:
    """Return `frames` minus their mean over time."""
    return frames - frames.mean(0)


def _divide_by_std(frames: Floats, exponent: float = 1) -> Floats:
    """Return `frames` divided by their standard deviation over time, raised to `exponent`."""
    return frames / (frames.std(0) + 1e-3) ** exponent
