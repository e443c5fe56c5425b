"""The ECAPA-TDNN that UniSpeech puts on WavLM. It differs from SpeechBrain's in its details."""

import torch
from torch import Tensor, nn
from torch.nn.functional import instance_norm

CHANNEL_COUNT = 512
RES2NET_SCALE = 8
BOTTLENECK_SIZE = 128
EMBEDDING_SIZE = 256


class Tdnn(nn.Sequential):
    """A time-delay layer: convolution, ReLU and batch normalization."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        self.conv = nn.Conv1d(in_channels, out_channels, kernel, dilation=dilation, padding="same")
        self.relu = nn.ReLU()
        self.bn = nn.BatchNorm1d(out_channels)


class Block(nn.Module):
    """A Res2Net block with squeeze-excitation."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        band_channels = CHANNEL_COUNT // RES2NET_SCALE
        self.before = Tdnn(CHANNEL_COUNT, CHANNEL_COUNT)
        self.after = Tdnn(CHANNEL_COUNT, CHANNEL_COUNT)
        self.bands = nn.ModuleList(
            Tdnn(band_channels, band_channels, 3, dilation) for _ in range(RES2NET_SCALE - 1)
        )
        self.gate = nn.Sequential(
            nn.Linear(CHANNEL_COUNT, BOTTLENECK_SIZE),
            nn.ReLU(),
            nn.Linear(BOTTLENECK_SIZE, CHANNEL_COUNT),
            nn.Sigmoid(),
        )

    def forward(self, frames: Tensor) -> Tensor:
        *bands, identity_band = self.before(frames).chunk(RES2NET_SCALE, dim=1)
        band_outputs = [torch.zeros_like(identity_band)]
        for layer, band in zip(self.bands, bands, strict=True):
            band_outputs.append(layer(band_outputs[-1] + band))
        mixed = self.after(torch.cat([*band_outputs[1:], identity_band], dim=1))
        return frames + mixed * self.gate(mixed.mean(-1))[..., None]


class Head(nn.Module):
    """Maps hidden states `[states, batch, frames, dim]` to embeddings `[batch, 256]`."""

    def __init__(self, state_count: int, dim: int) -> None:
        super().__init__()
        concatenated_channels = 3 * CHANNEL_COUNT
        self.feature_weight = nn.Parameter(torch.zeros(state_count))
        self.stem = Tdnn(dim, CHANNEL_COUNT, kernel=5)
        self.blocks = nn.ModuleDict({str(dilation): Block(dilation) for dilation in (2, 3, 4)})
        self.conv = nn.Conv1d(concatenated_channels, concatenated_channels, 1)
        self.attention = nn.Sequential(
            nn.Conv1d(concatenated_channels, BOTTLENECK_SIZE, 1),
            nn.Tanh(),
            nn.Conv1d(BOTTLENECK_SIZE, concatenated_channels, 1),
        )
        self.bn = nn.BatchNorm1d(2 * concatenated_channels)
        self.linear = nn.Linear(2 * concatenated_channels, EMBEDDING_SIZE)

    def forward(self, states: Tensor) -> Tensor:
        weighted_sum = torch.einsum("s,sbtd->bdt", self.feature_weight.softmax(0), states)
        block_outputs = [self.stem(instance_norm(weighted_sum))]
        for block in self.blocks.values():
            block_outputs.append(block(block_outputs[-1]))
        frames = self.conv(torch.cat(block_outputs[1:], dim=1)).relu()
        attention = self.attention(frames).softmax(-1)
        mean = (attention * frames).sum(-1)
        variance = (attention * frames.square()).sum(-1) - mean.square()
        return self.linear(self.bn(torch.cat([mean, variance.clamp(min=1e-9).sqrt()], dim=1)))
