"""Whisper's encoder, run at the clip's length with no padding to 30 s.

Only the layers' matrix products use half precision. Rounding the first convolutions or the
attention scores would cause the largest error, and save little time.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, scaled_dot_product_attention

from tts_audit import Audio, pack_linears
from tts_audit_standard.extractors.encoders import Conv1dAsLinear, LayerEncoder, project_heads
from tts_audit_standard.matmul import compute_dot_products


class WhisperEncoder(LayerEncoder):
    """The encoder for Whisper, which computes the log-mel input on the device."""

    def run_library_forward(self, clip: Audio) -> Tensor:
        """Return the library's features for `clip`.

        The library requires 30 s of input, so a copy with truncated positional embeddings is run.
        """
        inputs = self.processor(clip.samples, sampling_rate=clip.rate, padding=False)
        mels = torch.tensor(np.array(inputs.input_features), device=self.device)
        encoder = copy.deepcopy(self.model.encoder)
        frame_count = mels.shape[-1] // 2
        positions = encoder.embed_positions.weight[:frame_count]
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
        encoder.config.max_source_positions = encoder.max_source_positions = frame_count
        output = encoder(mels, output_hidden_states=True)
        return torch.cat([*output.hidden_states[:-1], output.last_hidden_state])

    def optimize_for_inference(self) -> None:
        self.model = self.model.encoder
        for module in self.model.modules():
            if isinstance(module, torch.nn.Linear):
                module.to(self.dtype)
        self.model.conv1 = Conv1dAsLinear(self.model.conv1)
        self.model.conv2 = Conv1dAsLinear(self.model.conv2)
        pack_linears(self.model)
        self.filters = torch.tensor(self.processor.mel_filters.T, device=self.device).float()
        self.window = torch.hann_window(self.processor.n_fft, device=self.device)

    def encode(self, waveforms: Tensor, lengths: list[int]) -> Sequence[Tensor]:
        fft_size = self.processor.n_fft
        hop_length = self.processor.hop_length
        spectra = torch.stft(
            waveforms, fft_size, hop_length, window=self.window, return_complex=True
        )
        power = (spectra.real.square() + spectra.imag.square())[..., :-1]
        mels = (self.filters @ power).clamp(min=1e-10).log10()
        mels = (mels.maximum(mels.amax((1, 2), keepdim=True) - 8) + 4) / 4
        # The positional embeddings cover 30 s, so a longer clip is encoded in windows.
        windows = [self._run_layers(part) for part in mels.split(self.processor.nb_max_frames, -1)]
        return (torch.cat(windows, 2) if len(windows) > 1 else windows[0]).unbind()

    def _run_layers(self, mels: Tensor) -> Tensor:
        """Return the hidden states `[clips, layers, frames, dim]` for at most 30 s of `mels`."""
        encoder = self.model
        frames = gelu(encoder.conv2(gelu(encoder.conv1(mels)))).mT.contiguous()
        states = [frames + encoder.embed_positions.weight[: frames.shape[1]]]
        for layer in encoder.layers:
            normed = layer.self_attn_layer_norm(states[-1]).to(self.dtype)
            state = states[-1] + _compute_attention(layer.self_attn, normed)
            normed = layer.final_layer_norm(state).to(self.dtype)
            states.append(state + layer.fc2(layer.activation_fn(layer.fc1(normed))))
        states[-1] = encoder.layer_norm(states[-1])
        return torch.stack(states, 1)


def _compute_attention(attention: Any, states: Tensor) -> Tensor:
    """Return the output of the self-attention module `attention` for `states`."""
    query, key, value = project_heads(attention, states)
    if not states.is_cpu:
        attended = scaled_dot_product_attention(query, key, value)
    else:  # On a CPU, the fused kernel is slower than the separate operations.
        scores = compute_dot_products(query.float() * attention.scaling, key.float())
        attended = scores.softmax(-1).to(value.dtype) @ value
    return attention.out_proj(attended.transpose(1, 2).flatten(2))
