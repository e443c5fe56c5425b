"""The loss of a flow-matching model, measured where it shows memorization."""

from collections.abc import Callable

import torch
from torch import Tensor

FLOW_TIMES = (0.55, 0.7)
"""From noise at 0 to data at 1. Near either end, the error says little about the recording."""


def compute_flow_loss_parts(
    mel: Tensor, predict_velocities: Callable[[Tensor, Tensor], Tensor]
) -> dict[str, Tensor]:
    """Return the squared velocity error on `mel`, `[frames, bands]`, at fixed flow times.

    `predict_velocities` takes noisy inputs `[rows, frames, bands]` and their times `[rows]`. The
    noise comes from torch's global CPU generator. The part `offset` is the error of each band's
    mean over time, and `frame` is the remaining error by frame. Their means add up to the loss.
    """
    times = torch.tensor(FLOW_TIMES).to(mel)
    noise = torch.randn(len(times), *mel.shape).to(mel)
    velocities = predict_velocities(noise.lerp(mel, times[:, None, None]), times)
    errors = velocities - (mel - noise)
    offsets = errors.mean(1, keepdim=True)
    return {
        "offset": offsets.square().mean((0, 1)),
        "frame": (errors - offsets).square().mean((0, 2)),
    }
