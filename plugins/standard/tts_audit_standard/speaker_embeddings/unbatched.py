"""Runs a speaker encoder on one clip at a time."""

from collections.abc import Callable, Sequence

import torch
from torch.nn.functional import pad

from tts_audit import Audio, Encoder, Hertz, Seconds, device

MIN_CLIP_SECONDS: Seconds = 0.05
"""The minimum input of the convolutions. Shorter clips are zero-padded."""


def make_unbatched_encoder(embed: Callable[[torch.Tensor], torch.Tensor], rate: Hertz) -> Encoder:
    """Return an encoder that calls `embed` on each clip separately, resampled to `rate`.

    Both speaker encoders pool over time, so padding in a batch would change an embedding.
    """

    @torch.no_grad()
    def encode(clips: Sequence[Audio]) -> list[torch.Tensor]:
        waveforms = (torch.tensor(clip.at(rate).samples, device=device()) for clip in clips)
        padded = (
            pad(waveform, (0, max(round(MIN_CLIP_SECONDS * rate) - len(waveform), 0)))
            for waveform in waveforms
        )
        return [embed(waveform.float()[None]).reshape(1, 1, -1) for waveform in padded]

    return encode
