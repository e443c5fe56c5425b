"""A causal language model that generates the codec's codes as tokens, one frame after another."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from tts_audit import InputError, Limits, Sampler, decode, device, llama_layers, merge_adapter
from tts_audit_codec_lm.codec import Codec
from tts_audit_codec_lm.files import ModelFiles
from tts_audit_codec_lm.loading import load_network, load_tokenizer
from tts_audit_codec_lm.model import CodecLanguageModel, Turn
from tts_audit_codec_lm.resampling import Resampler

MODEL_TYPES = ("llama", "qwen2", "qwen3")


class InterleavedCodecLM(CodecLanguageModel):
    module: Any

    def __init__(
        self,
        files: ModelFiles,
        adapter: Path | None,
        codec: Codec,
        limits: Limits,
        resampler: Resampler,
        build_layout: Callable,
    ) -> None:
        """`build_layout` takes the model's tokenizer and returns its `Layout`."""
        network = load_network(AutoModelForCausalLM, files.weights_directory, MODEL_TYPES)
        super().__init__(merge_adapter(network, adapter), codec, files, limits, resampler)
        self.module = network
        self.layout = build_layout(load_tokenizer(files.tokenizer_directory))
        required_size = max(slot.stop for slot in self.layout.slots)
        if required_size > network.config.vocab_size:
            raise InputError(
                f"{files.weights_directory} has {network.config.vocab_size:,} tokens, but this "
                f"backend's codes require {required_size:,}. Use a model trained on speech codes.",
                "vocabulary_mismatch",
            )
        slot_starts = [slot.start for slot in self.layout.slots]
        self._slot_offsets = torch.tensor(slot_starts, device=device())
        self._closing_tokens = self._slot_offsets.new_tensor(self.layout.closing)

    @property
    def transformers(self) -> Sequence[Any]:
        return [self.module.model]

    def tokenize_text(self, text: str) -> list[int]:
        return self.layout.opening(text)

    def loss(self, batch: Sequence[Turn]) -> Tensor:
        return torch.cat(self._compute_token_losses(batch)).mean()

    def loss_parts(self, example: Turn) -> dict[str, Tensor]:
        """Return the loss of each speech token of `example`.

        Text tokens are excluded: a model may know a sentence from another speaker's recording.
        """
        [losses] = self._compute_token_losses([example], len(example.text_tokens))
        return {"speech": losses}

    def freeze(self) -> None:
        slot_tokens = [list(slot) for slot in self.layout.slots]
        slot_tokens[0].append(self.layout.closing[0])  # Speech can end only between frames.
        self._allowed_tokens = [self._slot_offsets.new_tensor(tokens) for tokens in slot_tokens]
        self._slot_heads = [self.module.lm_head.weight[tokens] for tokens in self._allowed_tokens]
        super().freeze()

    def generate_codes(
        self,
        conversations: Sequence[tuple[Turn, ...]],
        generators: Sequence[torch.Generator],
        sampler: Sampler,
        max_frames: int,
    ) -> list[Tensor | None]:
        """Sample each slot of a frame only from its own tokens. No other token can be decoded."""
        embed = self.module.model.embed_tokens
        row_count = len(conversations)
        slot_count = len(self._slot_offsets)
        max_steps = max_frames * slot_count
        prompts = [
            torch.cat([self._serialize_turn(turn) for turn in conversation])
            for conversation in conversations
        ]
        has_occurred = torch.zeros(row_count, len(embed.weight), dtype=torch.bool, device=device())
        for row, prompt in enumerate(prompts):
            has_occurred[row, prompt] = True
        sampled_tokens = self._slot_offsets.new_zeros(row_count, max_steps + 1)
        results: list[Tensor | None] = [None] * row_count
        step_counter = count()

        def sample_step(active_rows: list[int], states: Tensor) -> tuple[Tensor, list[bool]]:
            step = next(step_counter)
            allowed_tokens = self._allowed_tokens[step % slot_count]
            logits = linear(states, self._slot_heads[step % slot_count])
            row_indices = allowed_tokens.new_tensor(active_rows)
            is_penalized = has_occurred[row_indices[:, None], allowed_tokens]
            active_generators = [generators[row] for row in active_rows]
            tokens = allowed_tokens[sampler.draw(logits, active_generators, is_penalized)]
            sampled_tokens[active_rows, step] = tokens
            has_occurred[active_rows, tokens] = True
            for row, token in zip(active_rows, tokens.tolist(), strict=True):
                if token == self.layout.closing[0]:
                    frames = sampled_tokens[row, :step].view(-1, slot_count)
                    results[row] = frames - self._slot_offsets
            should_continue = [results[row] is None and step < max_steps for row in active_rows]
            return embed(tokens), should_continue

        @cache  # The rows of one conversation share a tensor, which `decode` runs once.
        def embed_prompt(conversation: tuple[Turn, ...]) -> Tensor:
            return embed(prompts[conversations.index(conversation)])

        prefixes = [embed_prompt(conversation) for conversation in conversations]
        decode(llama_layers(self.module.model), prefixes, sample_step)
        return results

    def _serialize_turn(self, turn: Turn) -> Tensor:
        """Return the tokens of `turn`: its text, then any speech and the closing tokens."""
        if turn.codes is None:
            return turn.text_tokens
        speech_tokens = (turn.codes + self._slot_offsets).flatten()
        return torch.cat([turn.text_tokens, speech_tokens, self._closing_tokens])

    def _compute_token_losses(self, batch: Sequence[Turn], start_index: int = 1) -> list[Tensor]:
        """Return, for each turn of `batch`, the loss of each token from `start_index` on.

        No mask is needed, because attention is causal and the padding is on the right.
        """
        rows = [self._serialize_turn(turn) for turn in batch]
        states = self.module.model(pad_sequence(rows, batch_first=True), use_cache=False)[0]
        losses = []
        for row_states, tokens in zip(states, rows, strict=True):
            logits = self.module.lm_head(row_states[start_index - 1 : len(tokens) - 1]).float()
            losses.append(cross_entropy(logits, tokens[start_index:], reduction="none"))
        return losses
