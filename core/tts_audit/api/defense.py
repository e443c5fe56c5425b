"""Defenses: a serving defense changes a model's prompts, and a training defense its training."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tts_audit.api.backend import Prompt
from tts_audit.api.component import Component

Training: TypeAlias = Any
"""A `tts_audit.Training`. It is typed as `Any`, since the API does not import the training loop."""


class Defense(Component):
    """A mitigation that is audited. Subclass `ServingDefense` or `TrainingDefense`."""

    kind = "defense"


class ServingDefense(Defense):
    """Alters each prompt on the provider's side, for any backend."""

    needs_reference: ClassVar[bool] = True
    """Whether it has no effect on a model that takes no reference clip."""

    @abstractmethod
    def alter(self, prompt: Prompt, rng: np.random.Generator) -> Prompt:
        """Return a modified copy of `prompt`, with randomness from `rng`. May raise `Unusable`."""


class TrainingDefense(Defense):
    """Changes how the fine-tuning loop samples, steps or stops."""

    needs_validation: ClassVar[bool] = False
    """Whether it reads `Training.validation`."""

    @property
    def needs_speakers(self) -> bool:
        """Whether every training record must name its speaker."""
        return False

    def conflicts(self, other: Defense) -> str | None:
        """Return the reason why this defense can't be stacked with `other`, or None."""
        return None

    @abstractmethod
    def adapt(self, training: Training) -> None:
        """Configure `training` before its first step. This is called on a resume too.

        Replace its `sample` or `step`, or add to its `stop_rules`, `states`, `facts` or
        `callbacks`.
        """
