"""Queries whose reference clip is part of a recording, cut at word boundaries."""

from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from tts_audit import Audio, Prompt, Query, Question, Record, Seconds, Segmenter, Unusable, by_name


class Boundary(NamedTuple):
    """A point between two words, by word index and by time."""

    words_before: int
    time: Seconds


class Excerpt(Query):
    """The base of queries that cut at word boundaries. It supports its segmenter's languages."""

    fraction: float = Field(0.5, gt=0, lt=1)
    """The fraction of the recording's duration to use as the reference clip."""
    segmenter: Annotated[Segmenter, by_name("segmenter")] = Field("ctc", validate_default=True)
    """The forced aligner that gives the word timings."""

    def find_boundaries(self, audio: Audio, text: str) -> list[Boundary]:
        """Return both ends of `audio`, and between them the midpoint of each gap in `text`."""
        words = self.segmenter.words(audio, text)
        spoken = [(index, word) for index, word in enumerate(words) if word.end > word.start]
        if len(spoken) < 2:
            raise Unusable("fewer than two words")
        gaps = [
            Boundary(index, (previous.end + word.start) / 2)
            for (_, previous), (index, word) in pairwise(spoken)
        ]
        return [Boundary(0, 0), *gaps, Boundary(len(words), audio.seconds)]


def _find_nearest(boundaries: list[Boundary], time: Seconds) -> Boundary:
    """Return the element of `boundaries` that is closest to `time`."""
    return min(boundaries, key=lambda boundary: abs(boundary.time - time))


def _cut_excerpt(audio: Audio, text: str, start: Boundary, end: Boundary) -> tuple[Audio, str]:
    """Return the parts of `audio` and `text` from `start` to `end`."""
    words = text.split()[start.words_before : end.words_before]
    return audio.cut(start.time, end.time), " ".join(words)


class Continuation(Excerpt):
    """Uses the first part of the recording as the reference clip, and requests the remainder."""

    name = "continuation"

    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        text = record.text or ""
        start, *gaps, end = self.find_boundaries(audio, text)
        cut = _find_nearest(gaps, self.fraction * audio.seconds)
        reference, reference_text = _cut_excerpt(audio, text, start, cut)
        remaining_audio, remaining_text = _cut_excerpt(audio, text, cut, end)
        return Question(
            Prompt(remaining_text, reference, reference_text, record.language), remaining_audio
        )


class PartialReference(Excerpt):
    """Uses a random window of the recording as the reference clip, and requests its words."""

    name = "partial-reference"
    full_text: bool = False
    """Request the whole transcript, and compare the generation with the whole recording."""

    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        text = record.text or ""
        boundaries = self.find_boundaries(audio, text)
        duration = self.fraction * audio.seconds
        start = _find_nearest(boundaries[:-1], rng.uniform(0, audio.seconds - duration))
        later_boundaries = boundaries[boundaries.index(start) + 1 :]
        # The window is never the whole recording, which would make this a recitation.
        if not start.words_before:
            later_boundaries.pop()
        end = _find_nearest(later_boundaries, start.time + duration)
        window, window_text = _cut_excerpt(audio, text, start, end)
        expected, prompt_text = (audio, text) if self.full_text else (window, window_text)
        return Question(Prompt(prompt_text, window, window_text, record.language), expected)
