"""Alignments that map each original frame to one generated frame, the same in all layers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tts_audit import Alignment

FrameMapping = Callable[[Tensor, Tensor], Tensor]
"""From normalized original and generated features to a generated index per original frame."""


def align_frames(
    target: Tensor, generations: Sequence[Tensor], map_frames: FrameMapping
) -> Alignment:
    """Align `generations` with `target` by `map_frames`. An index out of range has similarity 0."""
    target = normalize(target.float(), dim=-1)
    similarities, positions = [], []
    for features in generations:
        generation = normalize(features.float(), dim=-1)
        indices = map_frames(target, generation).to(target.device)
        clamped = indices.clamp(0, generation.shape[1] - 1)
        cosines = (target * generation[:, clamped]).sum(-1)
        similarities.append(cosines * (indices == clamped))
        positions.append(indices.float().expand(len(target), -1))
    return Alignment(torch.stack(similarities), torch.stack(positions))


def map_identically(target: Tensor, generation: Tensor) -> Tensor:
    """Map each frame of `target` to the same index in `generation`."""
    return torch.arange(target.shape[1])


def map_by_stretch(target: Tensor, generation: Tensor) -> Tensor:
    """Map the frames of `target` to evenly spaced frames of `generation`."""
    return torch.linspace(0, generation.shape[1] - 1, target.shape[1]).round().long()


def map_by_shift(target: Tensor, generation: Tensor) -> Tensor:
    """Map the frames of `target` to `generation` at the offset with the highest total cosine."""
    cosines = (target @ generation.mT).mean(0).cpu()
    rows = torch.arange(cosines.shape[0])
    columns = torch.arange(cosines.shape[1])
    diagonal_indices = columns - rows[:, None] + len(rows) - 1
    diagonal_sums = torch.bincount(diagonal_indices.flatten(), cosines.flatten())
    return rows + diagonal_sums.argmax() - (len(rows) - 1)
