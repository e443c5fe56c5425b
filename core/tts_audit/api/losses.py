"""The interface of a model that computes losses, whether or not tts-audit can train it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tts_audit.api.audio import Audio
from tts_audit.api.errors import Unusable
from tts_audit.api.records import Record

Arrays = Mapping[str, NDArray[np.floating]]


def are_losses_finite(losses: Arrays) -> bool:
    """Return whether every part of `losses` has at least one value, and no NaN or infinity."""
    return all(part.size and np.isfinite(part).all() for part in losses.values())


class LossRequest(NamedTuple):
    """A record with its waveform, and the seed of any noise in its loss."""

    record: Record
    audio: Audio
    seed: int


class LossModel(ABC):
    """A model loaded to compute losses. It is a `Gauge` that also takes batches."""

    batch_size: int = 1
    """The maximum number of requests in one call. They come by duration."""

    @abstractmethod
    def compute_losses(self, requests: Sequence[LossRequest]) -> Sequence[Arrays | Unusable]:
        """Return the losses of each of `requests` as flat arrays by part, or why it is rejected.

        A result must not depend on the other requests.
        """

    def close(self) -> None:  # noqa: B027
        """Release the resources that the garbage collector would not."""

    def __call__(self, record: Record, audio: Audio, seed: int) -> Arrays:
        [losses] = self.compute_losses([LossRequest(record, audio, seed)])
        if isinstance(losses, Unusable):
            raise losses
        return losses
