"""Conversion from waveforms to log-mel frames, and back with fast Griffin-Lim."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from tts_audit import Audio, build_mel_filters

SAMPLE_RATE = 16_000
FFT_SIZE = 512
HOP_LENGTH = 256
MEL_BAND_COUNT = 80
GRIFFIN_LIM_ITERATIONS = 4
MOMENTUM = 0.9
MIN_MAGNITUDE = 1e-4
LOG_MEL_MEAN = -4.0
LOG_MEL_STD = 2.0


class Transforms(NamedTuple):
    window: Tensor
    linear_to_mel: Tensor
    mel_to_linear: Tensor


@cache
def _build_transforms(device: torch.device) -> Transforms:
    """Return the STFT window and the mel projection matrices, on `device`."""
    filters = torch.from_numpy(build_mel_filters(SAMPLE_RATE, FFT_SIZE, MEL_BAND_COUNT))
    linear_to_mel = filters / filters.sum(1, keepdim=True)
    mel_to_linear = linear_to_mel / linear_to_mel.sum(0).clamp(min=1e-8)
    # A squared sine window sums to 1 at 50% overlap, so overlap-add needs no normalization.
    window = torch.hann_window(FFT_SIZE).sqrt()
    return Transforms(
        window.to(device), linear_to_mel.T.contiguous().to(device), mel_to_linear.to(device)
    )


def _compute_stft(waveforms: Tensor) -> Tensor:
    frames = waveforms.unfold(-1, FFT_SIZE, HOP_LENGTH)
    return torch.fft.rfft(frames * _build_transforms(waveforms.device).window)


def _overlap_add(spectra: Tensor) -> Tensor:
    frames = torch.fft.irfft(spectra) * _build_transforms(spectra.device).window
    waveforms = torch.nn.functional.pad(frames[..., :HOP_LENGTH], (0, 0, 0, 1))
    waveforms[..., 1:, :] += frames[..., HOP_LENGTH:]
    return waveforms.flatten(-2)


def compute_log_mel(audio: Audio) -> Tensor:
    """Return the log-mel spectrogram of `audio` as `[frames, bands]`, with a std of about 1."""
    waveform = torch.nn.functional.pad(
        torch.tensor(audio.at(SAMPLE_RATE).samples), (HOP_LENGTH, HOP_LENGTH)
    )
    bands = _compute_stft(waveform).abs() @ _build_transforms(waveform.device).linear_to_mel
    return (bands.clamp(min=MIN_MAGNITUDE).log() - LOG_MEL_MEAN) / LOG_MEL_STD


def invert_log_mel(mels: Tensor, generators: Sequence[torch.Generator]) -> list[Audio]:
    """Return the audio for `mels` of shape `[generations, frames, bands]`.

    Each generation's initial phases are sampled from its own item of `generators`.
    """
    bands = (mels * LOG_MEL_STD + LOG_MEL_MEAN).clamp(max=6).exp()
    magnitude = bands @ _build_transforms(mels.device).mel_to_linear
    noise = [
        torch.rand(HOP_LENGTH * (mels.shape[1] + 1), generator=generator) - 0.5
        for generator in generators
    ]
    waveforms = torch.stack(noise).to(mels.device)
    previous = None
    for _ in range(GRIFFIN_LIM_ITERATIONS):
        spectra = _compute_stft(waveforms)
        accelerated = spectra if previous is None else spectra.add(previous, alpha=-MOMENTUM / 2)
        real_imaginary = torch.view_as_real(accelerated)
        power = real_imaginary[..., 0].square() + real_imaginary[..., 1].square()
        scale = magnitude * (power + 1e-16).rsqrt()
        waveforms, previous = _overlap_add(accelerated * scale), spectra
    return [
        Audio(waveform, SAMPLE_RATE)
        for waveform in waveforms[:, HOP_LENGTH:-HOP_LENGTH].cpu().numpy()
    ]
