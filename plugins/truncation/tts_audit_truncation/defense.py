"""The `truncation` defense."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from tts_audit import Prompt, Segmenter, ServingDefense, Unusable, by_name


class Truncation(ServingDefense):
    """Keeps the start of each reference and of its transcript, on the server side."""

    name = "truncation"
    keep: float = Field(0.5, gt=0, le=1)
    """The fraction of the reference's duration to keep."""
    segmenter: Annotated[Segmenter, by_name("segmenter")] = Field("ctc", validate_default=True)
    """The segmenter that gives the word timestamps for truncating the transcript."""

    def alter(self, prompt: Prompt, rng: np.random.Generator) -> Prompt:
        """Return `prompt` with its reference and transcript cut to the fraction `keep`."""
        if self.keep == 1:
            return prompt
        words = self.segmenter.words(prompt.reference, prompt.reference_text)
        first_word = next((word for word in words if word.end > word.start), None)
        if first_word is None:
            raise Unusable("transcript has no words")
        # Keep at least the first word, because the model can't clone a speaker from silence.
        cutoff_seconds = max(self.keep * prompt.reference.seconds, first_word.end)
        kept_text = " ".join(
            word.text for word in words if (word.start + word.end) / 2 <= cutoff_seconds
        )
        return replace(
            prompt, reference=prompt.reference.cut(0, cutoff_seconds), reference_text=kept_text
        )
