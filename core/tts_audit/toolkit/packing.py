"""Faster linear layers for inference on a CPU.

This is the only module that calls torch's private functions. If they are missing or give a
different result, the standard layers are kept.
"""

from collections.abc import Container
from functools import cache

import torch
from torch import Tensor, nn


def pack_linears(network: nn.Module, skip: Container[str] = ()) -> None:
    """Convert the linear layers of `network` to oneDNN's weight layout, in place.

    torch would otherwise convert them on every call. Afterwards the network can't be trained,
    saved, moved or cast. Layers on a GPU, and those with a name in `skip`, are unchanged.
    """
    for name, child in network.requires_grad_(False).named_children():
        if name in skip:
            continue
        if type(child) is not nn.Linear:
            pack_linears(child, skip)
        elif child.weight.is_cpu and _has_onednn(child.weight.dtype):
            setattr(network, name, PackedLinear(child.weight, child.bias))


def compute_linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """Return `inputs @ weight.T` for two matrices. oneDNN is twice as fast on AMD's AVX-512."""
    if inputs.is_cpu and _has_onednn(weight.dtype):
        return _onednn_linear(inputs, weight, None)
    return inputs @ weight.T


class PackedLinear(nn.Module):
    """A linear layer whose weight is in oneDNN's layout."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64), bias

    def forward(self, inputs: Tensor) -> Tensor:
        return _onednn_linear(inputs, self.weight, self.bias)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


@cache
def _has_onednn(dtype: torch.dtype) -> bool:
    """Return whether oneDNN computes correctly in `dtype`. Not every CPU has the 16-bit types."""
    weight = torch.arange(6, dtype=dtype).view(2, 3)
    try:
        return torch.equal(PackedLinear(weight, None)(weight), weight @ weight.T)
    except (AttributeError, RuntimeError, TypeError):
        return False
