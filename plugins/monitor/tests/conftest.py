import random

import numpy as np
import pytest
import torch

VOCABULARY_SIZE, CLIP_COUNT = 32, 24


class TokenModel(torch.nn.Module):
    """Memorizes random tokens in a few steps. Its noise uses each global RNG, in eval mode too."""

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Embedding(2 * CLIP_COUNT, VOCABULARY_SIZE)
        self.dropout = torch.nn.Dropout(0.2)

    def compute_losses(self, clip_index, labels):
        scale = 1 + 0.01 * (random.random() + np.random.rand() + torch.rand(()))
        logits = self.dropout(self.logits(clip_index)) * scale
        return -logits.log_softmax(-1).gather(1, labels).mean(1)

    def forward(self, clip_index, labels):
        return {"loss": self.compute_losses(clip_index, labels).mean()}


@pytest.fixture
def create_model():
    def create_seeded_model():
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        return TokenModel()

    return create_seeded_model


@pytest.fixture
def groups():
    """The members and the non-members."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(VOCABULARY_SIZE, (2 * CLIP_COUNT, 4), generator=generator)
    rows = [{"clip_index": index, "labels": tokens} for index, tokens in enumerate(labels)]
    return rows[:CLIP_COUNT], rows[CLIP_COUNT:]


@pytest.fixture
def create_scripted_losses():
    """Return a factory of loss functions that leak from `leak_step` on, and are NaN at `nan_step`.

    Until then, a member and a non-member have each loss, so the AUC is 0.5.
    """

    def create(get_step, leak_step, nan_step=None):
        def compute_losses(model, batch):
            step, indices = get_step(), batch["clip_index"]
            if step == nan_step:
                return torch.full(indices.shape, torch.nan)
            position = indices % CLIP_COUNT
            losses = 5 + position.cos() + 0.01 * step * (3 * position).sin()
            return losses - (indices < CLIP_COUNT) * float(step >= leak_step)

        return compute_losses

    return create
