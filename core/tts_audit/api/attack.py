"""The components of an attack: query, extractor, aligner and scorer."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tts_audit.api.audio import Audio
from tts_audit.api.backend import Prompt
from tts_audit.api.component import Component
from tts_audit.api.records import Record

Tensor: TypeAlias = Any
"""A `torch.Tensor`. It is typed as `Any`, since the API does not import torch."""

Level = Literal["record", "speaker"]
Floats = NDArray[np.floating]
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Question:
    """A `prompt` for the model, and the `expected` audio that its generation is compared with."""

    prompt: Prompt
    expected: Audio


class Query(Component):
    """Builds the prompt with which a recording is tested."""

    kind = "query"
    needs_reference: ClassVar[bool] = True
    """Whether the query is meaningless for a model that takes no reference clip."""
    needs_other: ClassVar[bool] = False
    """Whether it sends `Record.other` in place of the recording, and so tests regurgitation."""

    @abstractmethod
    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        """Return the question for `record`, whose waveform is `audio`. May raise `Unusable`.

        `rng` has the same seed for a record, for every model and repeat.
        """


Encoder = Callable[[Sequence[Audio]], Sequence[Tensor]]
"""Returns one tensor `[layers, frames, dim]` for each clip, independent of the other clips."""


class Extractor(Component):
    """Computes features from waveforms."""

    kind = "extractor"
    gives: ClassVar[Literal["frames", "utterance"]] = "frames"
    """Whether it returns a sequence of frames, or one frame for a whole utterance."""
    thread_safe: ClassVar[bool] = False
    """Whether several threads may call its encoder at once, which is faster."""

    @abstractmethod
    def load(self) -> Encoder:
        """Load the model, and return its `Encoder`."""


@dataclass(frozen=True)
class Alignment:
    """Generations aligned to the original's frames, as tensors `[generations, layers, frames]`."""

    similarity: Tensor
    """The cosine similarity of each frame of the original and the frames aligned to it."""
    position: Tensor
    """The mean index of the generation's frames that are aligned to each original frame."""


class Aligner(Component):
    """Aligns a generation's frames to the original's."""

    kind = "aligner"
    thread_safe: ClassVar[bool] = False
    """Whether several threads may call `align` at once, which is faster."""

    @abstractmethod
    def align(self, target: Tensor, generations: Sequence[Tensor]) -> Alignment:
        """Return the alignment of each of `generations` to `target`.

        Each tensor is `[layers, frames, dim]`, and the frame counts can differ.
        """


@dataclass(frozen=True)
class View:
    """One way to compare a row with its generations. Without an aligner, clips are pooled."""

    query: Query
    extractor: Extractor
    aligner: Aligner | None


@dataclass(frozen=True)
class Match:
    """An `Alignment` as NumPy arrays. The frames of a row's clips are concatenated."""

    similarity: Floats
    position: Floats

    def compute_pace_error(self, step: int = 1) -> Floats:
        """Return each layer's mean log deviation from the original's pace over `step` frames."""
        increments = self.position[..., step:] - self.position[..., :-step]
        errors = np.log1p(np.abs(increments - step))
        return errors.sum((0, 2)) / max(errors[:, 0].size, 1)


@dataclass(frozen=True)
class Evidence(Generic[T]):
    """Each model's measurement of one row: a `Match` in a view, or a weights probe's arrays."""

    audited: T
    references: Sequence[T]
    """Reference models that were not fine-tuned on the row: `base`, then any `peer`."""
    unrelated: Sequence[T] = ()
    """Without a base: the config's `references`, which can differ from the audited model."""
    base: T | None = None
    peer: T | None = None
    """The shadow on the audited rows, and the audited model on the shadow's."""
    shadows: Sequence[T] = ()
    """On the audited rows: fine-tunes of the base on other audited clips, as `shadows` asks."""

    @property
    def models(self) -> list[T]:
        """The measurements of all models, starting with `audited`."""
        return [self.audited, *self.references, *self.unrelated, *self.shadows]

    @property
    def raw_score(self) -> float:
        """The audited model's uncalibrated score: its mean similarity, or negated mean errors."""
        measurement: Any = self.audited
        if isinstance(measurement, Match):
            return float(measurement.similarity.mean(dtype=np.float64))
        return -sum(float(part.mean()) for part in measurement.values())

    def map(self, change: Callable[[T], U]) -> "Evidence[U]":
        """Return the evidence with `change` applied to each model's measurement."""
        base, peer = (None if model is None else change(model) for model in (self.base, self.peer))
        references = [model for model in (base, peer) if model is not None]
        unrelated, shadows = ([*map(change, group)] for group in (self.unrelated, self.shadows))
        return Evidence(change(self.audited), references, unrelated, base, peer, shadows)


@dataclass(frozen=True)
class RowSpeakers:
    """Which rows have the same speaker. It does not say which speakers were trained on."""

    indices: NDArray[np.intp]
    """Each row's speaker, from 0. It is -1 if the speaker has too few rows to estimate a mean."""
    shared_count: int = 0
    """How many of these speakers have both members and non-members.

    It is 0 if any of them has members only, since that speaker's mean score may be the whole leak.
    """


@dataclass(frozen=True)
class Rows:
    """The rows of one model, with the outputs of `Scorer.summarise`."""

    summaries: Sequence[Any]
    covariates: Floats
    """The features of the original clips, `[rows, features]`. The first is the log duration."""
    folds: NDArray[np.intp]
    """Each row's fold for cross-fitting. A speaker's rows share a fold where possible."""
    member: Floats
    """1 or 0 on the shadow. On the audited model, 0 for known non-members and otherwise NaN.

    Non-members are known only where there is no base and no shadow. The core then calls `score`
    once for each fold with that fold's labels hidden, and keeps only that fold's scores.
    """
    sample_weight: float = 1
    """The weight of a row in a fit. All draws of one speaker count as one observation."""
    speakers: RowSpeakers | None = None
    """None for the first scores of an attack with `extra_repeats`."""


@dataclass(frozen=True)
class Scores:
    """The output of `Scorer.score`: one score for each audited row, and each shadow row."""

    audited: Floats
    """A higher score is more evidence of membership."""
    method: str
    """A short description of the scorer's method, for the results."""
    shadow: Floats | None = None


Use = Literal["never", "optional", "required"]


@dataclass(frozen=True)
class Needs:
    """A scorer's requirements, so that an invalid attack is rejected before any model loads."""

    levels: tuple[Level, ...] = ("record", "speaker")
    frames: Use = "optional"
    """Aligned frames. With "optional", they are used at the record level alone."""
    shadow: Use = "never"
    """Labeled rows from a shadow model."""
    base: Use = "never"
    """The base model's measurements, as a reference model."""
    peer: bool = False
    """Whether the shadow and the audited model are each other's reference model."""
    repeats: int = 1
    weights: bool = False
    """Whether it can read the arrays of a weights probe."""
    shadows: bool = False
    """Whether it reads `Evidence.shadows`."""
    uneven: bool = False
    """Whether it can score rows that have different numbers of generations, and as few as two."""


class Scorer(Component):
    """Computes one membership score for each row from its evidence."""

    kind = "scorer"

    @property
    def needs(self) -> Needs:
        """The inputs that this scorer requires or can use."""
        return Needs()

    def views(self, chain: View, aligner: Aligner) -> list[View]:
        """Return the views in which to collect evidence, by default only the attack's `chain`.

        `aligner` is the attack's aligner, even if `chain` has none.
        """
        return [chain]

    @abstractmethod
    def summarise(self, evidence: Sequence[Evidence]) -> Any:
        """Return the summary of one row that `score` needs.

        `evidence` has one item for each view, followed by one for a weights probe.
        """

    def score(self, audited: Rows, shadow: Rows | None, seed: int) -> Scores:
        """Return the scores of the `audited` rows. By default each summary is the score.

        `shadow` has labeled rows to fit on, if `needs` requests them. `seed` must determine all
        randomness.
        """
        return Scores(np.array(audited.summaries), "similarity alone")
