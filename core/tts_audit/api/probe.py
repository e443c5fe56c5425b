"""Probes, which collect an attack's evidence from a model's speech or its weights."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal

from tts_audit.api.attack import Match, View
from tts_audit.api.audio import Audio
from tts_audit.api.component import Component
from tts_audit.api.losses import Arrays
from tts_audit.api.records import Record

Threat = Literal["endpoint", "weights"]
"""Who can run an attack: anyone who can call the model, or anyone who has its weights."""
Pooling = Literal["concatenate", "average"]
Gauge = Callable[[Record, Audio, int], Arrays]
"""Returns a model's errors on a record, as flat arrays by part. The integer seeds any noise."""


class Probe(Component):
    """A source of evidence. Subclass `SpeechProbe`, `WeightsProbe` or both."""

    kind = "probe"


class SpeechProbe(Probe):
    """Uses only waveforms. The core compares the model's generations with the original."""

    @abstractmethod
    def matcher(
        self, view: View, pooling: Pooling, every_clip: Iterable[Arrays]
    ) -> Callable[[Sequence[Arrays]], Match]:
        """Return a function that converts the arrays of one row's clips to a `Match` in `view`.

        With an aligner, a clip's arrays are those of `Alignment`. Without one, `original` and
        `takes` hold the features' mean and mean square, `[generations, 2, layers, dim]`, and
        `original_frames` and `takes_frames` their lengths. `pooling` says how to combine a row's
        clips. `every_clip` yields the arrays of all clips, and loads them only if it is iterated.
        """


class WeightsProbe(Probe):
    """Uses the model's weights. A lower error must mean that the model fits the record better."""

    needs_trainee: ClassVar[bool] = True
    """Whether it needs a `TrainableBackend`, and not just any backend that computes losses."""

    @abstractmethod
    def load(self, backend: Any) -> Gauge:
        """Load `backend`, and return its `Gauge`, which may raise `Unusable`.

        A `LossModel` is a gauge to which the core passes batches.
        """
