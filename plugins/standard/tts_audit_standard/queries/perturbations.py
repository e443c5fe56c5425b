"""Queries for an attacker with an imperfect copy of the recording or of its transcript."""

import math
import re

import numpy as np
from pydantic import Field

from tts_audit import Audio, Prompt, Query, Question, Record
from tts_audit_standard.queries.homophones import find_near_homophone

# A word with an apostrophe or a digit is matched whole, so it is not found in the lexicon.
WORD_PATTERN = re.compile(r"\w+(?:['\u2019]\w+)*")
SENTENCE_START = re.compile(r"(?:^|(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bSt)(?<!\bMrs)[.!?])\W*$")


class AudioPerturbation(Query):
    """Recitation, with white Gaussian noise added to the reference."""

    name = "audio-perturbation"
    snr_db: float = Field(20, ge=-100, le=200)
    """The signal-to-noise ratio of the reference clip, in decibels."""

    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        text = record.text or ""
        noise_power = np.mean(np.square(audio.samples, dtype=float)) / 10 ** (self.snr_db / 10)
        samples = rng.normal(audio.samples, math.sqrt(noise_power)).astype(np.float32)
        return Question(Prompt(text, Audio(samples, audio.rate), text, record.language), audio)


class TextPerturbation(Query):
    """Recitation, with content words of the prompt text replaced by near-homophones."""

    name = "text-perturbation"
    needs_reference = False
    languages = frozenset({"en"})
    fraction: float = Field(0.5, gt=0, le=1)
    """The fraction of content words to replace, rounded up. A text with none is unchanged."""

    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        text = record.text or ""
        candidates = [
            (word, replacement)
            for word in WORD_PATTERN.finditer(text)
            if not _is_proper_noun(word) and (replacement := find_near_homophone(word[0].lower()))
        ]
        count = math.ceil(round(self.fraction * len(candidates), 9))
        perturbed = text
        for index in sorted(rng.choice(len(candidates), count, replace=False), reverse=True):
            word, replacement = candidates[index]
            replacement = _copy_case(replacement, word[0])
            perturbed = perturbed[: word.start()] + replacement + perturbed[word.end() :]
        return Question(Prompt(perturbed, audio, text, record.language), audio)


def _is_proper_noun(word: re.Match[str]) -> bool:
    """Return whether `word` is capitalized as a proper noun.

    Capitalization is ignored at the start of a sentence, and in an all-uppercase text.
    """
    text, start = word.string, word.start()
    if word[0].islower() or text.isupper():
        return False
    return not (word[0].istitle() and SENTENCE_START.search(text, max(start - 12, 0), start))


def _copy_case(word: str, template: str) -> str:
    """Return `word` in the case of `template`."""
    if template.isupper():
        return word.upper()
    return word.capitalize() if template.istitle() else word
