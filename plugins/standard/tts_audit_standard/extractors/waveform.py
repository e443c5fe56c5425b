"""WavLM and wav2vec 2.0: transformers' networks, with faster convolutions and attention."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils import parametrize

from tts_audit import Audio, pack_linears
from tts_audit_standard.extractors.encoders import Conv1dAsLinear, LayerEncoder, project_heads


class WaveformEncoder(LayerEncoder):
    """The encoder for models whose input is the waveform."""

    def run_library_forward(self, clip: Audio) -> Tensor:
        inputs = self.processor(clip.samples, sampling_rate=clip.rate, return_tensors="pt")
        output = self.model(inputs.input_values.to(self.device), output_hidden_states=True)
        return _stack_hidden_states(output)[0]

    def optimize_for_inference(self) -> None:
        model_type = self.model.config.model_type
        # The group norm of the base models includes the padding, even with a mask.
        self.can_pad = self.model.config.feat_extract_norm == "layer"
        parametrize.remove_parametrizations(self.model.encoder.pos_conv_embed.conv, "weight")
        for layer in self.model.feature_extractor.conv_layers:
            layer.conv = Conv1dAsLinear(layer.conv)
        if model_type == "wavlm":
            for layer in self.model.encoder.layers:
                layer.attention.torch_multi_head_self_attention = partial(
                    _compute_attention, layer.attention
                )
        layers = self.model.encoder.layers
        if model_type == "wav2vec2" and not self.can_pad:
            # In bfloat16, the last layer of the released base model has a 10% error.
            last_layer = layers.pop(-1)
            last_layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
            self.model.to(self.dtype)
            layers.append(last_layer)
        else:
            self.model.to(self.dtype)
        pack_linears(self.model)

    def encode(self, waveforms: Tensor, lengths: list[int]) -> list[Tensor]:
        sample_counts = torch.tensor(lengths, device=self.device)[:, None]
        mask = torch.arange(waveforms.shape[1], device=self.device) < sample_counts
        if self.processor.do_normalize:
            waveforms = (waveforms - waveforms.sum(1, keepdim=True) / sample_counts) * mask
            variance = waveforms.square().sum(1, keepdim=True) / sample_counts
            waveforms = waveforms / (variance + 1e-7).sqrt()
        output = self.model(
            waveforms.to(self.dtype),
            attention_mask=None if min(lengths) == max(lengths) else mask,
            output_hidden_states=True,
        )
        frame_counts = self.model._get_feat_extract_output_lengths(torch.tensor(lengths)).tolist()
        return [
            states[:, :count]
            for states, count in zip(_stack_hidden_states(output), frame_counts, strict=True)
        ]


def _stack_hidden_states(output: Any) -> Tensor:
    """Return the layer outputs in `output` as `[clips, layers, frames, dim]`."""
    # Whether the last hidden state has the final norm depends on the transformers version.
    return torch.stack([*output.hidden_states[1:-1], output.last_hidden_state], 1)


def _compute_attention(
    attention: Any, states: Tensor, mask: Tensor | None, bias: Tensor, *_: bool
) -> tuple[Tensor, None]:
    """Return WavLM's `attention` over `states`, computed in one fused kernel.

    The library's version also materializes the attention probabilities, to return them.
    """
    query, key, value = project_heads(attention, states)
    bias = bias.unflatten(0, query.shape[:2])
    if mask is not None:
        bias.masked_fill_(mask.ne(1)[:, None, None], -torch.inf)
    attended = scaled_dot_product_attention(query, key, value, bias)
    return attention.out_proj(attended.transpose(1, 2).flatten(2)), None
