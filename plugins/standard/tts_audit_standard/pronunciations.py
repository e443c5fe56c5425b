"""The CMU Pronouncing Dictionary, which CMU ships with PocketSphinx under a BSD licence."""

from collections import defaultdict
from functools import cache
from pathlib import Path

Pronunciation = tuple[str, ...]
"""A sequence of phonemes, without stress marks."""


@cache
def load_pronunciations() -> dict[str, list[Pronunciation]]:
    """Return the pronunciations of each English word, the most common one first."""
    from pocketsphinx import get_model_path

    entries = defaultdict(list)
    for line in Path(get_model_path("en-us/cmudict-en-us.dict")).read_text("utf-8").splitlines():
        word, *phonemes = line.split()
        entries[word.partition("(")[0]].append(tuple(phonemes))
    return dict(entries)
