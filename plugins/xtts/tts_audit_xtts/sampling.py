"""Runs upstream's GPT in the core's batched decoder."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad
from TTS.tts.layers.xtts.gpt import GPT

from tts_audit import Attend, CachedBatch, Sampler, check_parity, decode
from tts_audit_xtts.files import ModelConfig

PLACEHOLDER_TOKEN = 1
"""Upstream fills the prefix positions with this token, so the repetition penalty applies to it."""
PARITY_HINT = "install coqui-tts 0.28.0 and transformers 5.24.1"


def build_prefix(gpt: GPT, conditioning_latents: Tensor, text_tokens: Tensor) -> Tensor:
    """Return the embeddings that precede the first sampled token, `[positions, dim]`."""
    text_tokens = pad(text_tokens, (1, 0), value=gpt.start_text_token)
    text_tokens = pad(text_tokens, (0, 1), value=gpt.stop_text_token)
    text_embeddings = gpt.text_embedding(text_tokens) + gpt.text_pos_embedding(text_tokens[None])
    start_embedding = _embed_audio_tokens(gpt, text_tokens.new_tensor([gpt.start_audio_token]), 0)
    return torch.cat([conditioning_latents, text_embeddings, start_embedding])


def generate_latents(
    gpt: GPT, config: ModelConfig, rows: Sequence[tuple[Tensor, int]]
) -> list[Tensor | None]:
    """Return `[tokens, dim]` for each (prefix, seed) in `rows`, or None if it hit the token limit.

    The hidden states from which tokens are sampled are also the vocoder's input. Upstream
    recomputes them in a second pass.
    """
    device = rows[0][0].device
    generators = [torch.Generator(device).manual_seed(seed) for _, seed in rows]
    sampler = Sampler(config.temperature, config.top_k, config.top_p, config.repetition_penalty)
    is_penalized = torch.zeros(len(rows), gpt.num_audio_tokens, dtype=torch.bool, device=device)
    is_penalized[:, [PLACEHOLDER_TOKEN, gpt.start_audio_token]] = True
    latents: list[list[Tensor]] = [[] for _ in rows]
    results: list[Tensor | None] = [None] * len(rows)

    def sample_step(active_rows: list[int], states: Tensor) -> tuple[Tensor, list[bool]]:
        active_generators = [generators[row] for row in active_rows]
        tokens = sampler.draw(gpt.mel_head(states), active_generators, is_penalized[active_rows])
        is_penalized[active_rows, tokens] = True
        for row, state, token in zip(active_rows, states, tokens.tolist(), strict=True):
            latents[row].append(state)
            if token == gpt.stop_audio_token:
                results[row] = torch.stack(latents[row])
        token_count = len(latents[active_rows[0]])
        is_below_limit = token_count < gpt.max_gen_mel_tokens
        should_continue = [results[row] is None and is_below_limit for row in active_rows]
        return _embed_audio_tokens(gpt, tokens, token_count), should_continue

    decode(partial(_run_layers, gpt), [prefix for prefix, _ in rows], sample_step)
    return results


def check_against_full_pass(gpt: GPT) -> None:
    """Raise if cached decoding of a padded batch differs from the full forward pass of `gpt`."""
    embeddings = gpt.mel_embedding.weight
    conditioning_latents = embeddings[:4]
    texts = [torch.arange(2, stop, device=embeddings.device) for stop in (4, 7)]
    codes = torch.tensor([5, 300, 41, 0], device=embeddings.device)
    prefixes = [build_prefix(gpt, conditioning_latents, text) for text in texts]
    batch = CachedBatch(partial(_run_layers, gpt), prefixes)
    for position, code in enumerate(codes[:-1], 1):
        batch.extend(_embed_audio_tokens(gpt, code.repeat(len(texts), 1), position))
    for text, actual in zip(texts, batch.state, strict=True):
        expected = gpt(
            text[None],
            codes.new_tensor([len(text)]),
            codes[None],
            codes.new_tensor([len(codes) * gpt.code_stride_len]),
            cond_latents=conditioning_latents[None],
            return_latent=True,
        )
        check_parity("XTTS's cached decoding", actual[None], expected[:, -1], 0.01, PARITY_HINT)


def _embed_audio_tokens(gpt: GPT, tokens: Tensor, position: int) -> Tensor:
    return gpt.mel_embedding(tokens) + gpt.mel_pos_embedding.emb.weight[position]


def _run_layers(gpt: GPT, hidden: Tensor, _positions: Tensor, attend: Attend) -> Tensor:
    """Return the final hidden state at the last position of each row of `hidden`."""
    for layer_index, block in enumerate(gpt.gpt.h):
        projected = block.attn.c_attn(block.ln_1(hidden)).unflatten(-1, (3, gpt.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        hidden = hidden + block.attn.c_proj(attend(layer_index, query, key, value))
        hidden = hidden + block.mlp(block.ln_2(hidden))
    return gpt.final_norm(gpt.gpt.ln_f(hidden[:, -1]))
