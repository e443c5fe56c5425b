"""The forward pass of upstream's DiT on packed sequences of different lengths.

The frames of all rows are concatenated, without padding. Attention is the only operation across
frames, so only attention runs separately for each group of equal-length rows.
"""

from collections.abc import Sequence

import torch
from f5_tts.model import DiT
from f5_tts.model.modules import Attention, DiTBlock
from torch import Tensor
from torch.nn.functional import layer_norm, scaled_dot_product_attention, silu

from tts_audit import check_parity


class PackedDiTForward:
    """Runs `dit` on groups of rows. `group_shapes` has `[rows, frames]` for each group."""

    def __init__(self, dit: DiT, group_shapes: Sequence[Sequence[int]]) -> None:
        self.dit = dit
        self.group_shapes = group_shapes
        positions = torch.cat([torch.arange(frames).repeat(rows) for rows, frames in group_shapes])
        frequencies = dit.rotary_embed(positions.to(dit.proj_out.weight.device))[0]
        angles = frequencies[0, :, None, ::2]
        self.rotary_phases = torch.complex(angles.cos().float(), angles.sin().float())

    def __call__(self, embedded_groups: Sequence[Tensor], time: Tensor) -> list[Tensor]:
        """Return each group's velocities at `time`, given the outputs of `dit.input_embed`."""
        hidden = _pack_groups(embedded_groups)
        time_embedding = self.dit.time_embed(time)
        for block in self.dit.transformer_blocks:
            self._apply_block(block, hidden, silu(time_embedding[0]))
        normalized = self.dit.norm_out(hidden[None], time_embedding)[0]
        return self._unpack_groups(self.dit.proj_out(normalized))

    def _apply_block(self, block: DiTBlock, hidden: Tensor, time_embedding: Tensor) -> None:
        """Update `hidden` in place.

        All rows share `time_embedding`, so its modulation is passed as the layer norms' parameters.
        """
        shape, eps = hidden.shape[-1:], block.ff_norm.eps
        modulation = block.attn_norm.linear(time_embedding).view(2, 3, -1)

        shift, scale, gate = modulation[0]
        normalized = layer_norm(hidden, shape, 1 + scale, shift, eps)
        hidden.addcmul_(gate, self._apply_attention(block.attn, normalized))

        shift, scale, gate = modulation[1]
        normalized = layer_norm(hidden, shape, 1 + scale, shift, eps)
        hidden.addcmul_(gate, block.ff(normalized))

    def _apply_attention(self, attention: Attention, hidden: Tensor) -> Tensor:
        def project_to_heads(projection: torch.nn.Module) -> Tensor:
            return projection(hidden).unflatten(-1, (attention.heads, -1))

        def apply_rotary(vectors: Tensor, norm: torch.nn.Module | None) -> Tensor:
            vectors = (norm(vectors) if norm else vectors).float()
            complex_view = torch.view_as_complex(vectors.unflatten(-1, (-1, 2)))
            complex_view[:, : attention.processor.pe_attn_head].mul_(self.rotary_phases)
            return vectors.to(hidden.dtype)

        queries = self._unpack_groups(
            apply_rotary(project_to_heads(attention.to_q), attention.q_norm)
        )
        keys = self._unpack_groups(apply_rotary(project_to_heads(attention.to_k), attention.k_norm))
        values = self._unpack_groups(project_to_heads(attention.to_v))
        outputs = []
        for group in zip(queries, keys, values, strict=True):
            query, key, value = (tensor.transpose(1, 2) for tensor in group)
            outputs.append(scaled_dot_product_attention(query, key, value).transpose(1, 2))
        return attention.to_out[0](_pack_groups(outputs).flatten(1))

    def _unpack_groups(self, packed: Tensor) -> list[Tensor]:
        groups = packed.split([rows * frames for rows, frames in self.group_shapes])
        return [
            group.unflatten(0, shape)
            for group, shape in zip(groups, self.group_shapes, strict=True)
        ]


def _pack_groups(groups: Sequence[Tensor]) -> Tensor:
    return torch.cat([group.flatten(0, 1) for group in groups])


@torch.no_grad()
def check_against_upstream(dit: DiT) -> None:
    """Raise if `PackedDiTForward` differs from `dit.forward`. Expects float32 on the CPU."""
    generator = torch.Generator().manual_seed(0)
    time = torch.tensor([0.5])
    mel = torch.randn(2, 8, dit.proj_out.out_features, generator=generator)
    tokens = torch.ones(2, 4, dtype=torch.long)
    embedded = dit.input_embed(mel, mel, dit.text_embed(tokens, 8))
    [actual] = PackedDiTForward(dit, [(2, 8)])([embedded], time)
    expected = dit(mel, mel, tokens, time.repeat(2))
    check_parity("F5-TTS's sampler", actual, expected, 1e-4, "install f5-tts 1.1.22")
