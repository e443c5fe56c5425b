"""The resamplers that trainers use. A codec's finer codes differ between their outputs."""

from typing import Literal

import av
import numpy as np

from tts_audit import Audio, Hertz

Resampler = Literal["ffmpeg", "torchaudio", "soxr"]


def resample_audio(audio: Audio, rate: Hertz, resampler: Resampler) -> Audio:
    """Return `audio` at `rate`, as `resampler` converts it with its default settings."""
    if audio.rate == rate or resampler == "soxr":
        return audio.at(rate)
    if resampler == "ffmpeg":
        return _resample_with_ffmpeg(audio, rate)
    return _resample_with_torchaudio(audio, rate)


def _resample_with_ffmpeg(audio: Audio, rate: Hertz) -> Audio:
    samples = np.ascontiguousarray(audio.samples[None], np.float32)
    frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
    frame.sample_rate = audio.rate
    resampler = av.AudioResampler(rate=rate, threads=1)
    frames = [*resampler.resample(frame), *resampler.resample(None)]
    return Audio(np.concatenate([frame.to_ndarray()[0] for frame in frames]), rate)


def _resample_with_torchaudio(audio: Audio, rate: Hertz) -> Audio:
    import torch
    from torchaudio.transforms import Resample

    return Audio(Resample(audio.rate, rate)(torch.tensor(audio.samples)).numpy(), rate)
