"""Short-time spectra in NumPy, for features that need no model."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tts_audit.api.audio import Hertz


def compute_power_spectra(samples: NDArray[np.float32], size: int, hop: int) -> NDArray[np.float32]:
    """Return the power spectrogram of `samples`, `[frames, size // 2 + 1]`.

    Each frame is a Hann window of `size` samples, centered on every `hop`th sample.
    """
    from scipy.fft import rfft

    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, size // 2), size)[::hop]
    spectra = rfft(frames * _build_hann_window(size))
    components = spectra.view(spectra.real.dtype)  # Real and imaginary parts, interleaved.
    squares = np.square(components, out=components)
    return squares[:, ::2] + squares[:, 1::2]


@cache
def _build_hann_window(size: int) -> NDArray[np.float32]:
    return np.hanning(size + 1)[:-1].astype(np.float32)


@cache
def build_mel_filters(rate: Hertz, size: int, bands: int) -> NDArray[np.float32]:
    """Return a mel filter bank `[bands, size // 2 + 1]` for the sample `rate` and FFT `size`.

    The filters are triangles of height 1, evenly spaced on HTK's mel scale.
    """
    edges = np.geomspace(700, 700 + rate / 2, bands + 2) - 700
    bins = np.fft.rfftfreq(size, 1 / rate)
    triangles = [np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.array(triangles, np.float32)
