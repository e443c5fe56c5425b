"""The network, which maps text bytes and reference statistics to log-mel frames."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from tts_audit import InputError, device, merge_adapter
from tts_audit_mini.spectra import MEL_BAND_COUNT

HIDDEN_SIZE = 96
STYLE_SIZE = 32
KERNEL_SIZE = 5
CHECKPOINT_FILE = "mini.safetensors"


def tokenize(text: str) -> Tensor:
    """Return the UTF-8 bytes of `text`, with a space at each end for silence to align to."""
    return torch.tensor(list(f" {' '.join(text.lower().split())} ".encode()))


class Convolution(nn.Conv1d):
    """A `Conv1d` computed with `conv2d`, whose channels-last layout is faster on a CPU."""

    def forward(self, channels: Tensor) -> Tensor:
        images, weight = channels[:, :, None], self.weight[:, :, None]
        return nn.functional.conv2d(images, weight, self.bias, padding="same")[:, :, 0]


class Block(nn.Module):
    """A residual convolution whose scale and shift come from the reference."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = Convolution(HIDDEN_SIZE, HIDDEN_SIZE, KERNEL_SIZE, padding="same")
        self.modulation = nn.Linear(STYLE_SIZE, 2 * HIDDEN_SIZE)
        self.output = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)

    def forward(self, states: Tensor, style: Tensor, mask: Tensor | float) -> Tensor:
        scale, shift = self.modulation(style)[:, None].chunk(2, -1)
        modulated = (nn.functional.layer_norm(states, (HIDDEN_SIZE,)) * (1 + scale) + shift) * mask
        # Pad to a multiple of 32, because CPU kernels are compiled for each distinct length.
        length = modulated.shape[1]
        modulated = nn.functional.pad(modulated, (0, 0, 0, -length % 32))
        convolved = nn.functional.gelu(self.convolution(modulated.mT).mT.contiguous())
        return states + self.output(convolved)[:, :length]


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, HIDDEN_SIZE)
        self.style = nn.Sequential(nn.Linear(2 * MEL_BAND_COUNT, STYLE_SIZE), nn.Tanh())
        self.encoder = nn.ModuleList(Block() for _ in range(2))
        self.prior = nn.Linear(HIDDEN_SIZE, MEL_BAND_COUNT)
        self.timing = Block()
        self.duration = nn.Linear(HIDDEN_SIZE, 1)
        self.progress = nn.Linear(2, HIDDEN_SIZE)
        self.decoder = nn.ModuleList(Block() for _ in range(3))
        self.mel = nn.Linear(HIDDEN_SIZE, MEL_BAND_COUNT)

    @classmethod
    def load(cls, checkpoint: Path | None, adapter: Path | None = None) -> "Network":
        """Return the network from `checkpoint`, or a fixed random one, with `adapter` merged."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network = cls()
        if checkpoint:
            file = checkpoint / CHECKPOINT_FILE if checkpoint.is_dir() else checkpoint
            try:
                network.load_state_dict(load_file(file))
            except (OSError, RuntimeError, SafetensorError):
                raise InputError(
                    f"{checkpoint} is not a checkpoint of mini. "
                    f"Give a directory that contains {CHECKPOINT_FILE}.",
                    "invalid_checkpoint",
                ) from None
        return merge_adapter(network, adapter).to(device())

    @staticmethod
    def summarize_reference(reference: Tensor) -> Tensor:
        """Return the per-band mean and std of `reference`: the network's only speaker input."""
        return torch.cat([reference.mean(0), reference.std(0)])

    def encode(
        self, tokens: Tensor, summary: Tensor, mask: Tensor | float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden state and the log duration, in frames, of each of `tokens`."""
        style, states = self.style(summary), self.embedding(tokens)
        for block in self.encoder:
            states = block(states, style, mask)
        return states, self.duration(self.timing(states, style, mask))[..., 0]

    def decode(
        self, states: Tensor, durations: Tensor, summary: Tensor, mask: Tensor | float = 1.0
    ) -> Tensor:
        """Return the log-mel frames for token `states` with possibly fractional `durations`."""
        ends = durations.cumsum(1)
        frame_count = round(ends.max().item())
        times = torch.arange(frame_count, device=ends.device).repeat(len(ends), 1) + 0.5
        token_indices = torch.searchsorted(ends, times).clamp(max=ends.shape[1] - 1)
        token_durations = durations.gather(1, token_indices).clamp(min=0.5)
        remaining_fraction = ((ends.gather(1, token_indices) - times) / token_durations).clamp(0, 1)
        frames = states.gather(1, token_indices[..., None].expand(-1, -1, HIDDEN_SIZE))
        frames = frames + self.progress(
            torch.stack([2 * remaining_fraction - 1, token_durations.log() / 2], -1)
        )
        style = self.style(summary)
        for block in self.decoder:
            frames = block(frames, style, mask)
        return self.mel(frames) + summary[:, None, :MEL_BAND_COUNT]
