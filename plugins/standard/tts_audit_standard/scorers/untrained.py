"""Scorers that need no training."""

from collections.abc import Sequence

import numpy as np

from tts_audit import Evidence, Floats, Needs, Scorer


class Mean(Scorer):
    """The mean similarity over seeds, layers and frames, minus the loss if there is one."""

    name = "mean"

    @property
    def needs(self) -> Needs:
        return Needs(weights=True)

    def summarise(self, evidence: Sequence[Evidence]) -> Floats:
        return np.asarray(sum(item.raw_score for item in evidence))


class Cosine(Mean):
    """The cosine between the speaker embeddings of originals and generations (equation 5)."""

    name = "cosine"

    @property
    def needs(self) -> Needs:
        return Needs(frames="never")
