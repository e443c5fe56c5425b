"""Piper's `SynthesizerTrn`, with the weights of a checkpoint."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tts_audit import InputError, device, seed_everything
from tts_audit_piper.checkpoint import Checkpoint
from tts_audit_piper.upstream import import_upstream

_GLOBAL_GENERATOR_LOCK = threading.Lock()


def load_network(checkpoint: Checkpoint) -> Any:
    """Return the `SynthesizerTrn` of `checkpoint`, in evaluation mode on `device()`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(weight_norm|jit.script)` is deprecated")
        network = import_upstream("train.vits.models").SynthesizerTrn(
            n_vocab=checkpoint.symbol_count,
            spec_channels=checkpoint.spectrogram.filter_length // 2 + 1,
            n_speakers=checkpoint.speaker_count,
            gin_channels=checkpoint.speaker_channel_count,
            segment_size=0,  # Only the training pass uses this and the dropout.
            p_dropout=0.0,
            **checkpoint.architecture.model_dump(),
        )
    try:
        network.load_state_dict(checkpoint.generator_state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The weights in {checkpoint.path} do not match its `hyper_parameters` ({cause}). "
            "If a modified trainer wrote it, audit it with the `script` backend.",
            "checkpoint_mismatch",
        ) from None
    # Otherwise each forward pass recomputes the normalized weights.
    for module in network.modules():
        if hasattr(module, "weight_g"):
            torch.nn.utils.remove_weight_norm(module)
    return network.requires_grad_(False).eval().to(device())


@contextmanager
def seed_noise(seed: int) -> Iterator[None]:
    """Seed the global generators that the network samples from, and lock out other threads."""
    with _GLOBAL_GENERATOR_LOCK:
        seed_everything(seed)
        if device().type == "mps":
            torch.mps.manual_seed(seed)
        yield


class NetworkSession:
    """Gives `network` the `run` method of its ONNX export, which `PiperVoice` calls."""

    def __init__(self, network: Any) -> None:
        self._network = network

    @torch.inference_mode()
    def run(
        self, output_names: None, inputs: dict[str, np.ndarray], run_options: None = None
    ) -> list[np.ndarray]:
        """Return the waveform for the graph's `inputs`, as the only output."""
        tensors = {name: torch.as_tensor(array, device=device()) for name, array in inputs.items()}
        noise_scale, length_scale, noise_w_scale = tensors["scales"]
        waveform, *_ = self._network.infer(
            tensors["input"],
            tensors["input_lengths"],
            sid=tensors.get("sid"),
            noise_scale=noise_scale,
            length_scale=length_scale,
            noise_scale_w=noise_w_scale,
        )
        return [waveform.cpu().numpy()]
