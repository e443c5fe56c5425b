"""A minimal trainable model for the contract checks of training defenses and probes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, Self

import torch

from tts_audit.api.audio import Audio
from tts_audit.api.defense import TrainingDefense
from tts_audit.api.records import Record
from tts_audit.api.trainable import Recipe, TrainableBackend, Trainee
from tts_audit.testing.fixtures import ContractContext
from tts_audit.training.loop import Training, seed_everything


class ToyTrainee(Trainee[torch.Tensor]):
    """One linear layer on the first 8 samples of a clip."""

    def __init__(self) -> None:
        self.module = torch.nn.Linear(8, 8)

    def example(self, record: Record, audio: Audio) -> torch.Tensor:
        return torch.tensor(audio.samples[:8])

    def loss(self, batch: Sequence[torch.Tensor]) -> torch.Tensor:
        return (self.module(torch.stack(list(batch))) - 1).square().mean()

    def save(self, directory: Path) -> None:
        torch.save(self.module.state_dict(), directory / "toy.pt")


class ToyBackend(TrainableBackend):
    """A backend that trains a `ToyTrainee`, and can't synthesize."""

    name = "toy"

    @property
    def recipe(self) -> Recipe:
        return Recipe()

    def load(self) -> NoReturn:
        raise NotImplementedError("the toy model has a loss, and no speech")

    def load_for_training(self) -> ToyTrainee:
        return ToyTrainee()

    def tuned(self, directory: Path) -> Self:
        return self


def create_toy_training(defense: TrainingDefense, context: ContractContext) -> Training:
    """Return a training of `ToyTrainee` on the context's records, with `defense` applied."""
    seed_everything(0)
    validation = context.records if defense.needs_validation else ()
    recipe = Recipe(epochs=4, batch_size=1, learning_rate=0.01)
    defense.adapt(training := Training(ToyTrainee(), recipe, context.records, validation))
    return training
