"""The interface of a text-to-speech model: a prompt goes in, and waveforms come out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from tts_audit.api.audio import Audio, Seconds
from tts_audit.api.component import Component
from tts_audit.api.losses import LossModel
from tts_audit.api.validity import ValidityIssue

Accepts = Literal["reference", "voice", "text"]
"""A model's input beside the text: a reference clip, a voice's name, or nothing."""


@dataclass(frozen=True)
class Prompt:
    """A request to synthesize `text` in the voice of `reference`, whose text is `reference_text`.

    `reference` and `reference_text` are empty for a backend that accepts no reference clip.
    """

    text: str = field(repr=False)
    reference: Audio
    reference_text: str = field(repr=False)
    language: str = "en"

    def restrict_to(self, accepts: Accepts) -> "Prompt":
        """Return this prompt, without its reference clip unless `accepts` is "reference"."""
        if accepts == "reference":
            return self
        empty_audio = Audio(np.zeros(0, np.float32), self.reference.rate)
        return Prompt(self.text, empty_audio, "", self.language)


@dataclass(frozen=True)
class Request:
    """A prompt, and a seed for each generation of it."""

    prompt: Prompt
    seeds: Sequence[int]


@dataclass(frozen=True)
class Failure:
    """A generation that must not be scored as speech."""

    reason: str
    """Short, shared by many records, and never a transcript: "cut off"."""
    transient: bool = False
    """Whether the next run should retry it."""


Generation = Audio | Failure
"""A model's output for one prompt and seed."""


@dataclass(frozen=True)
class Limits:
    """The clips that a model accepts without truncation. Others are excluded from every group."""

    shortest: Seconds = 0.0
    longest: Seconds = math.inf
    characters: float = math.inf

    def find_violation(self, seconds: Seconds, text: str) -> str | None:
        """Return the limit that a clip of `seconds` with the transcript `text` violates, if any."""
        if seconds < self.shortest:
            return f"shorter than {self.shortest:g} s"
        if seconds > self.longest:
            return f"longer than {self.longest:g} s"
        if len(text) > self.characters:
            return f"more than {self.characters:g} characters"
        return None


class Synthesizer(ABC):
    """A loaded model. The core converts empty, silent and non-finite audio into a `Failure`."""

    @abstractmethod
    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> Sequence[Generation]:
        """Return a generation of `prompt` for each of `seeds`. Each depends on its own seed only.

        Raise `Unusable` to reject this prompt, and `AuditError` to stop the audit.
        """

    def speak_many(self, requests: Sequence[Request]) -> Iterator[Sequence[Generation]]:
        """Yield the generations of each of `requests`, in order. Override it to batch them.

        What is yielded is cached immediately. After an exception, the core retries the remaining
        requests in smaller batches.
        """
        for request in requests:
            yield self.speak(request.prompt, request.seeds)

    def preflight(self, prompts: Sequence[Prompt]) -> Sequence[str | ValidityIssue]:
        """Test a `remote` backend on a few `prompts` before the audit's queries.

        Return notes for the results, and a `ValidityIssue` for each problem that must block a
        verdict. Raise `AuditError` to stop the audit instead.
        """
        return []

    def close(self) -> None:  # noqa: B027
        """Release the resources that the garbage collector would not."""


class Backend(Component):
    """A model that can be audited."""

    kind = "backend"

    remote: ClassVar[bool] = False
    """Whether it is a service. A service is queried from one process, and gets a preflight."""
    thread_safe: ClassVar[bool] = False
    """Whether to query it from several threads, with one prompt each. It suits a small model."""

    @property
    def accepts(self) -> Accepts:
        """The input beside the text. A voice's name is an option, and so the same for all rows."""
        return "reference"

    @property
    def can_synthesize(self) -> bool:
        """Whether `load` works. A model that only computes losses returns False."""
        return True

    @property
    def can_compute_losses(self) -> bool:
        """Whether `load_loss_model` works, or the backend is a `TrainableBackend`."""
        return False

    @property
    def loss_family(self) -> str:
        """Equal for backends whose losses are on one scale. Only those calibrate each other."""
        return self.name

    @property
    def has_unhashed_weights(self) -> bool:
        """Whether it may load weights that `fingerprint` omits.

        As the audited model, its cached work is then verified. As a base, it is reused.
        """
        return False

    @property
    def limits(self) -> Limits:
        """The clips that the model accepts."""
        return Limits()

    @property
    def seeded(self) -> bool:
        """Whether the same seed gives the same generation."""
        return True

    @property
    def ignores_seeds(self) -> bool:
        """Whether a prompt always gives the same generation, so that it is sent only once."""
        return False

    @property
    def has_declared_version(self) -> bool:
        """Whether the user names the weights in an option `model_version`.

        The option is part of the fingerprint, so it ties cached work to a model that can't be
        hashed and does not reproduce its generations.
        """
        return bool(getattr(self, "model_version", None))

    @property
    def batch_rows(self) -> int:
        """The maximum number of generations in one call of `speak_many`. They come by length."""
        return 64

    @property
    def query_budget(self) -> float:
        """The maximum number of generations in one run. `check` compares the plan with it."""
        return math.inf

    def describe(self) -> dict[str, Any]:
        """Return provenance beyond the options, such as which weights are used.

        A `caveat` entry is shown beside the verdict. Avoid loading the model for this.
        """
        return {}

    def get_training_step(self) -> int | None:
        """Return the optimizer step at which the checkpoint was saved, if it records one."""
        return None

    @abstractmethod
    def load(self) -> Synthesizer:
        """Load the model."""

    def load_loss_model(self) -> LossModel:
        """Load the model to compute losses. A `TrainableBackend` has its `Trainee` instead."""
        raise NotImplementedError(f"the backend {self.name!r} has no loss model")

    def count_withheld(self, clip_count: int) -> int:
        """Return how many of `clip_count` listed clips upstream's trainer withholds by default.

        They dilute the measured TPR, so a clean result allows for them.
        """
        return 0
