"""Faster float32 linear layers and attention for synthesis, and their parity check."""

from typing import Any

import torch
from diffusers.models.attention_processor import Attention
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tts_audit import check_parity, compute_linear, pack_linears

PARITY_HINT = "install the versions in constraints.txt, and the commit that the README names"


def optimize_for_inference(network: nn.Module) -> None:
    """Replace the layers of `network` in place. It can't be trained or saved afterwards."""
    pack_linears(network, skip={"lm_head"})  # `lm_head` is large and unused.
    for module in network.modules():
        if isinstance(module, Attention):
            module.set_processor(SelfAttentionProcessor())  # type: ignore[arg-type]


def check_against_upstream(component_name: str, actual: Tensor, expected: Tensor) -> None:
    """Raise an error that names `component_name` if `actual` differs from upstream's `expected`."""
    check_parity(f"CosyVoice2's {component_name}", actual[None], expected[None], 0.01, PARITY_HINT)


class SelfAttentionProcessor:
    """The flow's attention. The default processor copies even an all-zero mask for each head."""

    def __call__(self, layer: Any, inputs: Tensor, attention_mask: Tensor, **_: Any) -> Tensor:
        query, key, value = (
            project(inputs).unflatten(-1, (layer.heads, -1)).transpose(1, 2)
            for project in (layer.to_q, layer.to_k, layer.to_v)
        )
        if inputs.is_cpu and not attention_mask.any():
            heads = [tensor.flatten(0, 1) for tensor in (query * layer.scale, key, value.mT)]
            head_outputs = []
            for head_query, head_key, head_value in zip(*heads, strict=True):
                probabilities = compute_linear(head_query, head_key).softmax(-1)
                head_outputs.append(compute_linear(probabilities, head_value))
            output = torch.stack(head_outputs).view(query.shape)
        else:
            output = scaled_dot_product_attention(query, key, value, attention_mask[:, None])
        return layer.to_out[0](output.transpose(1, 2).flatten(2))
