"""Generates speech tokens with upstream's sampler, for all prompts and seeds in one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tts_audit import Failure, check_decoding, decode, llama_layers
from tts_audit_cosyvoice2.kernels import PARITY_HINT, optimize_for_inference
from tts_audit_cosyvoice2.nucleus import patch_nucleus_sampler

# Upstream's bounds on the number of speech tokens per token of the text to synthesize.
MIN_TOKEN_RATIO = 2
MAX_TOKEN_RATIO = 20


@dataclass
class GenerationState:
    """The state of one generation.

    Upstream samples from the global generator, so `rng_state` is swapped in for each step.
    """

    seed: int
    text_token_count: int
    tokens: list[int] = field(default_factory=list)
    failure: Failure | None = None

    def __post_init__(self) -> None:
        self.rng_state = torch.Generator().manual_seed(self.seed).get_state()


def embed_sequence(llm: Any, text_tokens: Tensor, speech_tokens: Tensor) -> Tensor:
    """Return the input `[positions, dim]` of `llm` for a text and the speech tokens so far."""
    start_embedding, task_embedding = llm.llm_embedding.weight.split(1)
    text_embeddings = llm.llm.model.model.embed_tokens.weight[text_tokens]
    speech_embeddings = llm.speech_embedding.weight[speech_tokens]
    return torch.cat([start_embedding, text_embeddings, task_embedding, speech_embeddings])


class SpeechTokenGenerator:
    def __init__(self, llm: Any) -> None:
        """Optimize `llm` in place, and raise if cached decoding differs from its full pass."""
        self.llm = llm
        test_tokens = torch.randint(llm.speech_token_size, (2, 8), generator=torch.Generator())
        test_inputs = llm.speech_embedding.weight[test_tokens]
        expected, _ = llm.llm(test_inputs, torch.tensor([8, 5], device=test_inputs.device))
        optimize_for_inference(llm)
        llm.sampling = patch_nucleus_sampler(llm.sampling)
        self._layers = llama_layers(llm.llm.model.model)
        check_decoding("CosyVoice2", self._layers, test_inputs, expected, PARITY_HINT)

    def generate_tokens(
        self, prefixes: Sequence[Tensor], groups: Sequence[Sequence[GenerationState]]
    ) -> None:
        """Set `tokens` and `failure` on the rows of `groups`. Each of `prefixes` is run once."""
        rows = [row for group in groups for row in group]
        row_prefixes = [
            prefix for prefix, group in zip(prefixes, groups, strict=True) for _ in group
        ]

        def sample_step(active_indices: list[int], states: Tensor) -> tuple[Tensor, list[bool]]:
            active_rows = [rows[index] for index in active_indices]
            # Copy to the host once: on a GPU, upstream's sampler synchronizes for each candidate.
            log_probs = self.llm.llm_decoder(states).log_softmax(-1).cpu()
            should_continue = [
                self._sample_token(row, row_log_probs)
                for row, row_log_probs in zip(active_rows, log_probs, strict=True)
            ]
            last_tokens = [row.tokens[-1] if row.tokens else 0 for row in active_rows]
            return self.llm.speech_embedding.weight[last_tokens], should_continue

        decode(self._layers, row_prefixes, sample_step)

    def _sample_token(self, row: GenerationState, log_probs: Tensor) -> bool:
        """Sample the next token of `row` from `log_probs`. Return whether decoding continues."""
        if log_probs[0].isnan():  # The softmax propagates any NaN to all entries.
            row.failure = Failure("not finite")
            return False
        is_too_short = len(row.tokens) < MIN_TOKEN_RATIO * row.text_token_count
        first_stop_token = self.llm.speech_token_size
        torch.set_rng_state(row.rng_state)
        try:
            token = int(self.llm.sampling_ids(log_probs, row.tokens, 25, ignore_eos=is_too_short))
        except RuntimeError:
            if not is_too_short:
                raise
            token = first_stop_token  # Older versions raise if every retry samples a stop token.
        row.rng_state = torch.get_rng_state()
        if token >= first_stop_token:
            row.failure = Failure("ended early") if is_too_short else None
            return False
        row.tokens.append(token)
        if len(row.tokens) == MAX_TOKEN_RATIO * row.text_token_count:
            row.failure = Failure("cut off")
        return row.failure is None
