"""The base class of audio codecs, which convert between waveforms and discrete codes."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tts_audit import Audio, Hertz, compute_digest, content_hash, device

if TYPE_CHECKING:
    from torch import Tensor

MAX_CACHED_CLIPS = 50_000
_code_cache: dict[tuple[str, str], "Tensor"] = {}
"""Codes by (codec fingerprint, audio hash). An audit's models share a codec, and so its codes."""


class Codec(ABC):
    def __init__(self, network: Any, rate: Hertz, frame_rate: float) -> None:
        self.network = network.eval().requires_grad_(False).to(device())
        self.rate = rate
        self.frame_rate = frame_rate

    @abstractmethod
    def encode(self, waveform: "Tensor") -> "Tensor":
        """Return `[frames, codes]` for a `[1, 1, samples]` waveform, as in the model's training."""

    @abstractmethod
    def decode(self, codes: "Tensor") -> "Tensor":
        """Return the samples, in any shape, for `codes` of shape `[frames, codes]`."""

    def encode_audio(self, audio: Audio) -> "Tensor":
        """Return the result of `encode` for `audio`, cached by its content."""
        import torch

        samples = audio.at(self.rate).samples
        key = self._fingerprint, content_hash(samples.tobytes())
        if key not in _code_cache:
            if len(_code_cache) >= MAX_CACHED_CLIPS:
                _code_cache.popitem()
            waveform = torch.tensor(samples, device=device())[None, None]
            _code_cache[key] = self.encode(waveform).int().cpu()
        return _code_cache[key].long().to(device())

    def decode_audio(self, codes: "Tensor", seed: int) -> Audio:
        """Return the audio for `codes`. `seed` determines any noise that the decoder adds."""
        import torch

        cuda_devices = [codes.device] if codes.is_cuda else []
        with torch.random.fork_rng(devices=cuda_devices):
            torch.manual_seed(seed)
            return Audio(self.decode(codes).flatten().cpu().numpy(), self.rate)

    @cached_property
    def _fingerprint(self) -> str:
        tensors = self.network.state_dict().values()
        tensor_sums = [tensor.cpu().double().sum().item() for tensor in tensors]
        return compute_digest(type(self).__qualname__, tensor_sums)
