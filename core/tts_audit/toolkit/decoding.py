"""Batched autoregressive decoding with a key-value cache. Each row equals its unbatched run.

The cache is implemented here because upstream's caches take one sequence at a time, or are
incompatible with transformers 5.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from tts_audit.toolkit.parity import check_parity

CACHE_GROWTH_POSITIONS = 48
"""The number of spare positions added when the cache grows, so that a step seldom copies it."""

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Maps a layer index, and queries, keys and values `[rows, heads, new, width]`, to the attention
output over all positions so far, `[rows, new, heads * width]`.
"""
Layers = Callable[[Tensor, Tensor, Attend], Tensor]
"""A transformer: maps embeddings `[rows, new, dim]` and their positions to the last hidden state.
"""
Choose = Callable[[list[int], Tensor], tuple[Tensor, Sequence[bool]]]
"""Maps row indices and their hidden states to each row's next embedding and whether it continues.
"""


def decode(layers: Layers, prefixes: Sequence[Tensor], choose: Choose) -> None:
    """Run `layers` on each of `prefixes`, and extend each until `choose` ends it.

    Rows that share one prefix object compute it once.
    """
    if not prefixes:
        return
    distinct = {id(prefix): prefix for prefix in prefixes}
    batch = CachedBatch(layers, list(distinct.values()))
    batch.keep([list(distinct).index(id(prefix)) for prefix in prefixes])
    rows = batch_indices = list(range(len(prefixes)))
    while True:
        embeddings, continues = choose(rows, batch.state[batch_indices])
        inputs = embeddings.new_zeros(len(batch.state), 1, embeddings.shape[-1])
        inputs[batch_indices, 0] = embeddings
        rows = [row for row, keep in zip(rows, continues, strict=True) if keep]
        batch_indices = [
            index for index, keep in zip(batch_indices, continues, strict=True) if keep
        ]
        if not rows:
            return
        # Dropping rows copies the cache, so wait until a quarter of them have finished.
        if len(rows) <= 0.75 * len(inputs):
            batch.keep(batch_indices)
            inputs, batch_indices = inputs[batch_indices], list(range(len(rows)))
        batch.extend(inputs)


class CachedBatch:
    """Left-padded sequences with a key-value cache, which start as `prefixes` and grow together."""

    state: Tensor
    """The hidden state at each row's last position, `[rows, dim]`."""

    def __init__(self, layers: Layers, prefixes: Sequence[Tensor]) -> None:
        inputs = pad_sequence(list(prefixes), batch_first=True, padding_side="left")
        starts = [inputs.shape[1] - len(prefix) for prefix in prefixes]
        self._layers, self._length, self._is_padded = layers, 0, any(starts)
        self._starts = torch.tensor(starts, device=inputs.device)[:, None]
        self._cache: dict[int, Tensor] = {}
        self.extend(inputs)

    def keep(self, rows: Sequence[int]) -> None:
        """Keep only `rows`, in that order. A repeated index duplicates its row."""
        index = torch.tensor(rows, device=self.state.device)
        self._starts, self.state = self._starts[index], self.state[index]
        for layer, cache in self._cache.items():
            self._cache[layer] = cache.index_select(1, index)

    def extend(self, inputs: Tensor) -> None:
        """Append the embeddings `inputs`, `[rows, new, dim]`, and update `state`."""
        self._length += (new_count := inputs.shape[1])
        key_positions = torch.arange(self._length, device=inputs.device)
        query_positions, mask = key_positions[-new_count:, None], None
        if self._is_padded or new_count > 1:
            # Padding attends to itself, since attention over no position is NaN.
            is_causal = key_positions <= query_positions
            is_token = key_positions >= self._starts[:, None, None]
            mask = (is_causal & is_token) | (key_positions == query_positions)
        positions = (query_positions.T - self._starts).clamp(min=0)
        self.state = self._layers(inputs, positions, partial(self._attend, mask))

    def _attend(
        self, mask: Tensor | None, layer: int, queries: Tensor, keys: Tensor, values: Tensor
    ) -> Tensor:
        rows, heads, new_count, width = keys.shape
        cache = self._cache.setdefault(layer, keys.new_empty(2, rows, heads, 0, width))
        if (missing_count := self._length - cache.shape[3]) > 0:
            cache = self._cache[layer] = pad(
                cache, (0, 0, 0, missing_count + CACHE_GROWTH_POSITIONS)
            )
        cache = cache[:, :, :, : self._length]
        cache[0, :, :, -new_count:], cache[1, :, :, -new_count:] = keys, values
        # Query heads that share a key head are stacked as extra queries, so the cache is not copied
        # for each.
        if mask is not None and new_count > 1:
            mask = mask.repeat(1, 1, queries.shape[1] // heads, 1)
        grouped = queries.reshape(rows, heads, -1, width)
        attended = scaled_dot_product_attention(grouped, cache[0], cache[1], mask)
        return attended.reshape(rows, -1, new_count, width).transpose(1, 2).flatten(2)


def llama_layers(model: Any) -> Layers:
    """Return the `Layers` of a Llama-style transformers `model`, such as Qwen2, Qwen3 or CSM."""

    def forward(hidden: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        cos, sin = (part[:, None] for part in model.rotary_emb(hidden, positions))

        def apply_rotary(vectors: Tensor, norm: Any) -> Tensor:
            vectors = norm(vectors) if norm else vectors
            first_half, second_half = vectors.chunk(2, dim=-1)
            return vectors * cos + torch.cat([-second_half, first_half], dim=-1) * sin

        for layer_index, layer in enumerate(model.layers):
            attention, normed = layer.self_attn, layer.input_layernorm(hidden)
            queries, keys, values = (
                project(normed).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            queries = apply_rotary(queries, getattr(attention, "q_norm", None))
            keys = apply_rotary(keys, getattr(attention, "k_norm", None))
            hidden = hidden + attention.o_proj(attend(layer_index, queries, keys, values))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return model.norm(hidden[:, -1])

    return forward


def check_decoding(what: str, layers: Layers, inputs: Tensor, whole: Tensor, remedy: str) -> None:
    """Raise `AuditError` unless cached decoding with `layers` matches the library's full pass.

    `inputs` are embeddings `[2, 8, dim]`, and `whole` is the library's hidden states for them. The
    error names the model `what`, and ends with the hint `remedy`.
    """
    batch = CachedBatch(layers, [inputs[0, :6], inputs[1, :3]])
    for step in range(2):
        batch.extend(inputs[[0, 1], [6 + step, 3 + step]][:, None])
    tolerance = 0.01 if inputs.dtype == torch.float32 else 0.1
    check_parity(f"{what}'s cached decoding", batch.state, whole[[0, 1], [7, 4]], tolerance, remedy)
