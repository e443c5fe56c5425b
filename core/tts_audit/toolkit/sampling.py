"""Samples tokens as transformers does, with one random generator per row."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sampler:
    """Token sampling with a temperature, top-k, top-p and a repetition penalty."""

    temperature: float = 1.0
    top_k: int = 0
    """0 keeps every token."""
    top_p: float = 1.0
    repetition_penalty: float = 1.0

    def draw(
        self, logits: Tensor, generators: Sequence[torch.Generator], seen: Tensor | None = None
    ) -> Tensor:
        """Return a sampled token for each row of `logits`, using that row's item of `generators`.

        `seen` is a mask of the tokens to which the repetition penalty applies.
        """
        scores, penalty = logits.float(), self.repetition_penalty
        if seen is not None:
            scores = torch.where(scores < 0, scores * penalty, scores / penalty).where(seen, scores)
        vocabulary_size = scores.shape[-1]
        top_scores, tokens = scores.topk(min(self.top_k or vocabulary_size, vocabulary_size))
        probabilities = (top_scores / self.temperature).softmax(-1)
        if self.top_p < 1:
            probabilities = probabilities.where(
                probabilities.cumsum(-1) - probabilities < self.top_p, 0
            )
        # The algorithm of `torch.multinomial`, with the same random numbers: the argmax of each
        # probability divided by exponential noise.
        noise = torch.empty_like(scores)
        for row, generator in zip(noise, generators, strict=True):
            row.exponential_(generator=generator)
        selected = (probabilities / noise.gather(-1, tokens)).argmax(-1, keepdim=True)
        return tokens.gather(-1, selected)[:, 0]
