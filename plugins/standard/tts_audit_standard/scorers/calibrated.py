"""The default scorer. It measures what fine-tuning added, since some clips are easy anyway."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from tts_audit import (
    Aligner,
    Evidence,
    Extractor,
    Match,
    Needs,
    Query,
    Rows,
    Scorer,
    Scores,
    View,
    by_name,
)
from tts_audit_standard.scorers import distances, from_losses, from_speech
from tts_audit_standard.scorers.calibration import standardize
from tts_audit_standard.scorers.from_losses import LossSummary

SPEECH_FRACTION = 0.3
"""The fraction of a combined score that comes from the generations."""


class Summary(NamedTuple):
    """The features of one row. Those of a probe that did not run are None."""

    speech: np.ndarray | None
    losses: LossSummary | None
    has_shadows: bool


class Calibrated(Scorer):
    """Scores how much better the audited model matches a clip than models not trained on it."""

    name = "calibrated"
    revision = 3

    extractors: tuple[Annotated[Extractor, by_name("extractor")], ...] = Field(
        ["contours"], validate_default=True
    )
    """Extractors to use in addition to the attack's. They need no extra generations."""
    queries: tuple[Annotated[Query, by_name("query")], ...] = ()
    """Queries to use in addition to the attack's. Each needs as many generations again."""
    peer: bool = False
    """Use the shadow as a second reference model. This doubles the queries to the audited model."""

    @property
    def needs(self) -> Needs:
        return Needs(
            shadow="optional",
            base="optional",
            peer=self.peer,
            weights=True,
            shadows=True,
            uneven=True,
        )

    def views(self, chain: View, aligner: Aligner) -> list[View]:
        """Return a view for each pair of a query and an extractor, those of `chain` first.

        Frames use `aligner` at the speaker level too, as they are more informative than their mean.
        """
        return [
            View(query, extractor, aligner if extractor.gives == "frames" else None)
            for query in dict.fromkeys([chain.query, *self.queries])
            for extractor in dict.fromkeys([chain.extractor, *self.extractors])
        ]

    def summarise(self, evidence: Sequence[Evidence]) -> Summary:
        views = [item for item in evidence if isinstance(item.audited, Match)]
        losses = from_losses.summarize(evidence[-1]) if len(views) < len(evidence) else None
        speech = distances.summarize(views) if views else None
        return Summary(speech, losses, any(view.shadows for view in views))

    def score(self, audited: Rows, shadow: Rows | None, seed: int) -> Scores:
        first_summary: Summary = audited.summaries[0]
        if first_summary.losses is None:
            return self._score_speech(audited, shadow)
        loss_scores = from_losses.compute_scores(_select_field("losses", audited))
        method = f"losses calibrated on {first_summary.losses.baseline.value}"
        if first_summary.speech is None:
            return Scores(loss_scores, method)
        speech_scores = self._score_speech(audited, shadow)
        scaled_speech_scores = standardize(speech_scores.audited)
        combined = (1 - SPEECH_FRACTION) * loss_scores + SPEECH_FRACTION * scaled_speech_scores
        return Scores(combined, f"{method}; speech {speech_scores.method}")

    def _score_speech(self, audited: Rows, shadow: Rows | None) -> Scores:
        """Score the generations of `audited`, with the best calibration that the inputs allow."""
        first_summary = audited.summaries[0]
        rows = _select_field("speech", audited)
        if first_summary.has_shadows:
            return Scores(from_speech.score_without_shadow(rows), "calibrated on shadows")
        if not first_summary.speech["references"].size:
            suffix = " and reference models" if first_summary.speech["unrelated"].size else ""
            return Scores(
                from_speech.score_without_shadow(rows), f"calibrated on non-members{suffix}"
            )
        if shadow is None or not from_speech.has_enough_shadow_data(shadow):
            return Scores(from_speech.score_without_shadow(rows), "calibrated on the base model")
        audited_scores, shadow_scores = from_speech.score_with_shadow(
            rows, _select_field("speech", shadow)
        )
        baseline = "the base model and a peer" if self.peer else "the base model"
        return Scores(
            audited_scores, f"calibrated on {baseline}, trained on the shadow", shadow_scores
        )


def _select_field(field_name: str, rows: Rows) -> Rows:
    """Return `rows` with each summary replaced by its field `field_name`."""
    return replace(rows, summaries=[getattr(summary, field_name) for summary in rows.summaries])
