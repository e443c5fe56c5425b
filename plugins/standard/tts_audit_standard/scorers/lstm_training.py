"""Trains the LSTM of equation 9, with scores that are robust to rounding in the features.

Rounding flips near ties in DTW, which changes a few frames a lot. Ordinary training amplifies that
through the recurrent weights and through the selection of a single best epoch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils import clip_grad_norm_, parameters_to_vector, vector_to_parameters
from torch.nn.utils.rnn import pad_sequence

from tts_audit import Floats, Rows, device

BATCH_SIZE = 32
LEARNING_RATE = 5e-3
RECURRENT_LEARNING_RATE = 5e-4
INPUT_NOISE_STD = 1.0
"""The noise added to the standardized inputs in training."""
EPOCH_TEMPERATURE = 0.1
"""An epoch with a validation loss this fraction above the minimum gets 1/e of its coefficient."""


class TrainingOptions(NamedTuple):
    """The options of the `lstm` scorer that training needs."""

    hidden_size: int
    epoch_count: int
    network_count: int


class Classifier(nn.Module):
    """An LSTM with a linear output. Inputs are standardized by the statistics of `frames`."""

    center: Tensor
    scale: Tensor

    def __init__(self, frames: Tensor, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("center", frames.mean(0))
        self.register_buffer("scale", frames.std(0, correction=0) + 1e-6)
        self.lstm = nn.LSTM(frames.shape[1], hidden_size, batch_first=True)
        self.output = nn.Linear(hidden_size, 1)
        # The output uses the last state, so the cells are initialized as moving averages over
        # 20 to 400 frames. With the default initialization they retain only the final silence.
        with torch.no_grad():
            log_time_constants = torch.empty(hidden_size).uniform_(20, 400).log()
            self.lstm.get_parameter("weight_hh_l0").zero_()
            self.lstm.get_parameter("bias_hh_l0").zero_()
            self.lstm.get_parameter("bias_ih_l0")[: 2 * hidden_size] = torch.cat(
                [-log_time_constants, log_time_constants]
            )

    def forward(
        self, sequences: Sequence[Floats], noise_generator: torch.Generator | None = None
    ) -> Tensor:
        """Return a logit for each of `sequences`, with input noise if `noise_generator` is given.

        Padding follows the last frame of a sequence, so it does not affect the logit.
        """
        padded = pad_sequence([torch.from_numpy(item) for item in sequences], batch_first=True)
        frames = (padded.to(self.center) - self.center) / self.scale
        if noise_generator is not None:
            frames += torch.empty_like(frames).normal_(
                0, INPUT_NOISE_STD, generator=noise_generator
            )
        states = self.lstm(frames)[0]
        last_indices = torch.tensor([len(sequence) - 1 for sequence in sequences])
        return self.output(states[torch.arange(len(sequences)), last_indices])[:, 0]

    @torch.no_grad()
    def predict(self, sequences: Sequence[Floats], indices: NDArray | None = None) -> Tensor:
        """Return the logits of `sequences`, or of those at `indices`, batched by length."""
        indices = np.arange(len(sequences)) if indices is None else indices
        order = np.argsort([len(sequences[index]) for index in indices.tolist()], kind="stable")
        logits = [
            self([sequences[i] for i in batch])
            for batch in _split_indices(indices[order], 4 * BATCH_SIZE)
        ]
        return torch.cat(logits).cpu()[np.argsort(order)]


def fit_and_score(options: TrainingOptions, audited: Rows, shadow: Rows, seed: int) -> list[Floats]:
    """Train an ensemble on `shadow`, and return the scores of `audited` and of `shadow`.

    Summaries are read one batch at a time, since they may be on disk.
    """
    from sklearn.model_selection import PredefinedSplit

    splits = list(PredefinedSplit(shadow.folds).split())
    networks = []
    for index in range(options.network_count):
        training, validation = splits[index % len(splits)]
        rng = np.random.default_rng([seed, index])
        networks.append(_train_network(options, shadow, training, validation, rng))
    scores = []
    for rows in (audited, shadow):
        logits = torch.stack([network.predict(rows.summaries) for network in networks])
        scores.append(logits.double().mean(0).sigmoid().numpy())
    return scores


def _train_network(
    options: TrainingOptions,
    shadow: Rows,
    training: NDArray,
    validation: NDArray,
    rng: np.random.Generator,
) -> Classifier:
    """Return a classifier trained on the rows of `shadow` at the indices `training`.

    Its weights are an average over epochs, by their loss on the rows at `validation`.
    """
    sequences = shadow.summaries
    labels = torch.tensor(shadow.member).float()
    sampled = [sequences[index] for index in rng.permutation(training)[:1000].tolist()]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        network = Classifier(torch.from_numpy(np.vstack(sampled)).float(), options.hidden_size)
    noise_generator = torch.Generator(device()).manual_seed(int(rng.integers(2**31)))
    parameters = dict(network.to(device()).named_parameters())
    recurrent_group = {
        "params": [parameters.pop("lstm.weight_hh_l0")],
        "lr": RECURRENT_LEARNING_RATE,
    }
    groups = [recurrent_group, {"params": list(parameters.values()), "lr": LEARNING_RATE}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    class_ratio = (1 - labels).sum() / labels.sum()
    lengths = np.array([len(sequences[index]) for index in training.tolist()])

    def compute_loss(logits: Tensor, indices: NDArray) -> Tensor:
        return binary_cross_entropy_with_logits(
            logits.cpu(), labels[indices], pos_weight=class_ratio
        )

    epoch_weights, validation_losses = [], []
    for _ in range(options.epoch_count):
        # Approximate sorting keeps padding low, and gives different batches in each epoch.
        jittered_lengths = lengths * rng.uniform(1, 1.3, len(lengths))
        batches = _split_indices(training[np.argsort(jittered_lengths)], BATCH_SIZE)
        for index in rng.permutation(len(batches)):
            optimizer.zero_grad()
            indices = batches[index]
            logits = network([sequences[row] for row in indices], noise_generator)
            compute_loss(logits, indices).backward()
            clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
        epoch_weights.append(parameters_to_vector(network.parameters()).detach())
        validation_losses.append(compute_loss(network.predict(sequences, validation), validation))
    temperature = EPOCH_TEMPERATURE * min(validation_losses) + 1e-9
    coefficients = (-torch.stack(validation_losses) / temperature).softmax(0)
    averaged_weights = coefficients.to(device()) @ torch.stack(epoch_weights)
    vector_to_parameters(averaged_weights, network.parameters())
    network.lstm.flatten_parameters()
    return network


def _split_indices(indices: NDArray, batch_size: int) -> list[NDArray]:
    """Return consecutive slices of `indices` with at most `batch_size` elements."""
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]
