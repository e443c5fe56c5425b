"""Runs pretrained encoders so that a clip's features do not depend on the rest of its batch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from tts_audit import Audio, InputError, check_parity, device, iter_batches
from tts_audit_standard.model_loading import load_pretrained

SAMPLING_RATE = 16_000
MAX_FLOAT32_ERROR = 0.01
MAX_HALF_PRECISION_ERROR = 0.06
"""Both apply to each layer, relative to the library's float32 forward pass."""
MIN_SAMPLE_COUNT = 800
"""Shorter clips are padded, since the convolutions would output no frame."""


def select_half_dtype() -> torch.dtype:
    """Return the 16-bit dtype that the device multiplies natively, or float32 if there is none."""
    if device().type != "cpu":
        return torch.float16
    capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)()  # Absent in older torch.
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if has_avx512 and capabilities.get("avx512_bf16") else torch.float32


def project_heads(attention: Any, states: Tensor) -> list[Tensor]:
    """Return the queries, keys and values of `states`, each `[clips, heads, frames, width]`."""
    return [
        project(states).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    ]


class Conv1dAsLinear(nn.Module):
    """A 1-D convolution computed as a linear layer, in channels-last memory layout."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        weight = convolution.weight.mT.flatten(1)
        self.window_size = weight.shape[1]
        self.step = convolution.stride[0] * convolution.in_channels
        self.linear = nn.Linear(self.window_size, len(weight), convolution.bias is not None, "meta")
        self.linear.load_state_dict(convolution.state_dict() | {"weight": weight}, assign=True)
        self.padding = int(convolution.padding[0]) * convolution.in_channels

    def forward(self, channels: Tensor) -> Tensor:
        values = channels.mT.flatten(1)
        values = nn.functional.pad(values, (self.padding, self.padding)) if self.padding else values
        return self.linear(values.unfold(1, self.window_size, self.step).contiguous()).mT


def _make_test_signal() -> Audio:
    """Return 2 s of speech-like audio: modulated harmonics with a varying pitch, plus noise."""
    time = np.arange(2 * SAMPLING_RATE) / SAMPLING_RATE
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(5 * time)) / SAMPLING_RATE
    harmonics = sum(np.sin(k * phase) * (1.2 + np.sin(k + 7 * time)) / k for k in range(1, 24))
    noise = np.random.default_rng(0).normal(0, 0.003, len(time))
    samples = 0.1 * harmonics * np.sin(9 * time) ** 2 + noise
    return Audio(samples.astype(np.float32), SAMPLING_RATE)


class LayerEncoder(ABC):
    """A pretrained encoder, optimized for inference and checked against its library's output."""

    can_pad = False

    def __init__(self, model: str, model_type: str, use_half_precision: bool) -> None:
        loaders = transformers.AutoModel, transformers.AutoFeatureExtractor
        self.model, self.processor = load_pretrained(*loaders, model)
        if (actual_type := self.model.config.model_type) != model_type:
            raise InputError(
                f"{model} is a {actual_type} model, not {model_type}. Check `model`.",
                "invalid_model",
            )
        self.device = device()
        self.dtype = select_half_dtype() if use_half_precision else torch.float32
        clip = _make_test_signal()
        with torch.inference_mode():
            expected = self.run_library_forward(clip)
        self.optimize_for_inference()
        [actual] = self([clip])
        hint = "install the version of transformers in constraints.txt, or choose another extractor"
        max_error = MAX_HALF_PRECISION_ERROR if use_half_precision else MAX_FLOAT32_ERROR
        check_parity(f"The extractor {model_type!r}", actual, expected, max_error, hint)

    @abstractmethod
    def run_library_forward(self, clip: Audio) -> Tensor:
        """Return the library's features for `clip`. Valid only before `optimize_for_inference`."""

    @abstractmethod
    def optimize_for_inference(self) -> None:
        """Convert `self.model` to `self.dtype`, and replace its slow layers."""

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Audio]) -> list[Tensor]:
        """Return the features `[layers, frames, dim]` of each of `clips`."""
        waveforms = [clip.at(SAMPLING_RATE).samples for clip in clips]
        lengths = [max(len(waveform), MIN_SAMPLE_COUNT) for waveform in waveforms]
        features: dict[int, Tensor] = {}
        for batch in self._batch_by_length(lengths):
            pin_memory = self.device.type == "cuda"
            padded = torch.empty(len(batch), lengths[batch[-1]], pin_memory=pin_memory)
            for row, waveform in zip(padded.numpy(), (waveforms[i] for i in batch), strict=True):
                row[: len(waveform)] = waveform
                row[len(waveform) :] = 0
            encoded = self.encode(padded.to(self.device), [lengths[i] for i in batch])
            features.update(zip(batch, encoded, strict=True))
        return [features[index] for index in range(len(clips))]

    def _batch_by_length(self, lengths: list[int]) -> Iterator[list[int]]:
        """Return batches of indices into `lengths`, in ascending order of length."""
        if self.device.type == "cuda":
            max_sample_count = 400 * SAMPLING_RATE
            max_length_ratio = 1.3 if self.can_pad else 1.0
        else:
            # A CPU is fastest while a batch fits in its caches, and gains nothing from padding.
            max_sample_count = 24 * SAMPLING_RATE * torch.get_num_threads()
            max_length_ratio = 1.0

        def fits_budget(batch: list[int]) -> bool:
            min_length, max_length = lengths[batch[0]], lengths[batch[-1]]
            has_similar_lengths = max_length <= max_length_ratio * min_length
            return has_similar_lengths and max_length * len(batch) <= max_sample_count

        return iter_batches(sorted(range(len(lengths)), key=lengths.__getitem__), fits_budget)

    @abstractmethod
    def encode(self, waveforms: Tensor, lengths: list[int]) -> Sequence[Tensor]:
        """Return the features of `waveforms`, `[clips, samples]` zero-padded beyond `lengths`."""
