"""Packed linear layers equal `nn.Linear`."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tts_audit import pack_linears
from tts_audit.toolkit import packing

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
SIZES = st.integers(1, 70)


@given(SIZES, SIZES, st.lists(st.integers(1, 9), min_size=1, max_size=3), st.booleans())
def test_packed_network_equals_original_for_any_shape(inputs, outputs, rows, bias):
    torch.manual_seed(0)
    original = nn.Sequential(nn.Linear(inputs, 5, bias), nn.Sequential(nn.Linear(5, outputs)))
    pack_linears(packed := copy.deepcopy(original))
    assert not any(isinstance(module, nn.Linear) for module in packed.modules())
    batch = torch.randn(inputs, *rows).movedim(0, -1)
    with torch.inference_mode():
        torch.testing.assert_close(packed(batch), original(batch))


def test_skipped_layers_and_subclasses_are_unchanged():
    class Adapted(nn.Linear):
        """As LoRA's, whose `forward` does more than the product."""

    layers = {"skipped": nn.Linear(2, 2), "adapted": Adapted(2, 2), "plain": nn.Linear(2, 2)}
    pack_linears(network := nn.ModuleDict(layers), skip={"skipped"})
    assert [name for name in layers if network[name] is layers[name]] == ["skipped", "adapted"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_disabled", [False, True])
def test_half_precision_is_packed_only_if_supported(dtype, is_disabled, monkeypatch):
    if is_disabled:
        monkeypatch.setattr(packing, "_has_onednn", lambda _: False)
    torch.manual_seed(0)
    original = nn.Sequential(nn.Linear(8, 4)).to(dtype)
    pack_linears(packed := copy.deepcopy(original))
    assert isinstance(packed[0], packing.PackedLinear) == packing._has_onednn(dtype)
    batch = torch.randn(3, 8, dtype=dtype)
    with torch.inference_mode():
        torch.testing.assert_close(packed(batch), original(batch), atol=0.02, rtol=0.02)
