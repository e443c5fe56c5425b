"""The training loss, with monotonic alignment search for the durations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tts_audit import Audio, Record, Trainee, Unusable, device
from tts_audit_mini.network import CHECKPOINT_FILE, Network, tokenize
from tts_audit_mini.spectra import MEL_BAND_COUNT, compute_log_mel


@dataclass(frozen=True)
class Example:
    tokens: Tensor
    mel: Tensor
    summary: Tensor


class MiniTrainee(Trainee[Example]):
    module: Network
    lora_layers = ("convolution", "modulation", "output")

    def __init__(self, network: Network) -> None:
        self.module = network

    def example(self, record: Record, audio: Audio) -> Example:
        tokens = tokenize(record.text or "")
        mel = compute_log_mel(audio).to(device())
        if len(tokens) > len(mel):
            raise Unusable("more text than the clip can hold")
        return Example(tokens.to(device()), mel, self.module.summarize_reference(mel))

    def loss(self, batch: Sequence[Example]) -> Tensor:
        return torch.stack([losses.mean() for losses in self._compute_losses(batch).values()]).sum()

    def loss_parts(self, example: Example) -> dict[str, Tensor]:
        return self._compute_losses([example])

    def _compute_losses(self, batch: Sequence[Example]) -> dict[str, Tensor]:
        """Return each loss term of `batch`, with one value per frame or token, without padding."""
        tokens, token_mask = _pad_with_mask([example.tokens for example in batch])
        mels, frame_mask = _pad_with_mask([example.mel for example in batch])
        summary = torch.stack([example.summary for example in batch])
        states, log_durations = self.module.encode(tokens, summary, token_mask)
        prior = self.module.prior(states) + summary[:, None, :MEL_BAND_COUNT]

        distances = torch.cdist(mels, prior.detach()).square().cpu().numpy()
        alignments = []
        for cost, example in zip(distances, batch, strict=True):
            unpadded_cost = cost[: len(example.mel), : len(example.tokens)]
            alignments.append(torch.from_numpy(search_monotonic_alignment(unpadded_cost)))
        durations = pad_sequence(alignments, batch_first=True).to(mels.device)
        indices_by_example = [torch.repeat_interleave(counts) for counts in alignments]
        token_indices = pad_sequence(indices_by_example, batch_first=True).to(mels.device)
        aligned_prior = prior.gather(1, token_indices[..., None].expand_as(mels))
        decoded = self.module.decode(states, durations.float(), summary, frame_mask)

        is_frame = frame_mask[..., 0].bool()
        is_token = token_mask[..., 0].bool()
        return {
            "spectrum": (decoded - mels).abs().mean(-1)[is_frame],
            "prior": (aligned_prior - mels).square().mean(-1)[is_frame] / 2,
            "duration": (log_durations - durations.clamp(min=1).log()).square()[is_token] / 2,
        }

    def save(self, directory: Path) -> None:
        save_file(self.module.state_dict(), directory / CHECKPOINT_FILE)


def _pad_with_mask(rows: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return `rows` zero-padded into one batch, and a mask that is 0 at the padding."""
    ones = [torch.ones(len(row), 1, device=row.device) for row in rows]
    return pad_sequence(rows, batch_first=True), pad_sequence(ones, batch_first=True)


@numba.njit(cache=True)
def search_monotonic_alignment(cost: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return each token's duration in frames on the minimum-cost monotonic path.

    `cost` has the shape `[frames, tokens]`. Every token gets at least one frame.
    """
    frame_count, token_count = cost.shape
    cumulative_cost = np.full((frame_count, token_count + 1), np.inf)
    cumulative_cost[0, 1] = cost[0, 0]
    for frame in range(1, frame_count):
        for token in range(token_count):
            previous_cost = min(
                cumulative_cost[frame - 1, token], cumulative_cost[frame - 1, token + 1]
            )
            cumulative_cost[frame, token + 1] = previous_cost + cost[frame, token]
    durations = np.zeros(token_count, np.int64)
    token = token_count - 1
    for frame in range(frame_count - 1, -1, -1):
        durations[token] += 1
        if frame > 0 and cumulative_cost[frame - 1, token] < cumulative_cost[frame - 1, token + 1]:
            token -= 1
    return durations
