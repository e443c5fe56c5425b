"""The paper's record-level classifier."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveInt
from threadpoolctl import threadpool_limits

from tts_audit import Evidence, Floats, Needs, Rows, Scorer, Scores


class Lstm(Scorer):
    """An LSTM over the similarity of each frame and layer, trained on the shadow (equation 9)."""

    name = "lstm"
    revision = 2

    statistics: Literal["both", "mean", "variance", "single"] = "both"
    """The input statistics over seeds: mean and variance, one of the two, or the first seed."""
    hidden: PositiveInt = 32
    """The size of the hidden state."""
    epochs: PositiveInt = 30
    """The epoch count. The weights of the epochs with the lowest validation loss are averaged."""
    networks: PositiveInt = 3
    """The ensemble size. Each network holds out different speakers for validation."""

    @property
    def needs(self) -> Needs:
        repeats = 2 if self.statistics == "variance" else 1
        return Needs(levels=("record",), frames="required", shadow="required", repeats=repeats)

    def summarise(self, evidence: Sequence[Evidence]) -> Floats:
        similarity = evidence[0].audited.similarity
        # The standard deviation has the scale of the mean, and is less skewed than the variance.
        mean, std = similarity.mean(0), similarity.std(0)
        parts = {"both": [mean, std], "mean": [mean], "variance": [std]}
        return np.vstack(parts.get(self.statistics, [similarity[0]])).T.astype(np.float16)

    def score(self, audited: Rows, shadow: Rows | None, seed: int) -> Scores:
        from tts_audit_standard.scorers.lstm_training import TrainingOptions, fit_and_score

        assert shadow is not None
        options = TrainingOptions(self.hidden, self.epochs, self.networks)
        with threadpool_limits(1, "openmp"):  # Threads only add overhead at this network size.
            audited_scores, shadow_scores = fit_and_score(options, audited, shadow, seed)
        return Scores(audited_scores, "trained on the shadow", shadow_scores)
