"""Components that supply records, their transcripts and the timing of their words."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tts_audit.api.audio import Audio, Seconds
from tts_audit.api.component import Component
from tts_audit.api.errors import InputError
from tts_audit.api.records import Listing, Record


class Corpus(Component):
    """A source of records. One that reads from disk has the option `path`."""

    kind = "corpus"

    @classmethod
    def recognises(cls, path: Path) -> int:
        """Return this reader's priority for `path`, or 0 for another layout. The highest wins."""
        return 0

    @classmethod
    def can_fetch(cls, name: str, base_directory: Path) -> bool:
        """Return whether the corpus `name` is fetchable. It is not a path in `base_directory`."""
        return False

    @abstractmethod
    def read(self) -> Listing:
        """Return the listing of the records. The core decodes and validates their audio."""

    def read_into(self, listing: Listing) -> Listing:
        """Return the listing as `read` does. It may skip what `listing.accepts_speaker` rejects."""
        return self.read()

    def write(self, records: Sequence[Record], stem: Path) -> Path:
        """Write `records` in this corpus's format, at `stem` plus any suffix. Return the path."""
        raise InputError(
            f"The layout {self.name!r} can't be written. List its clips in a CSV file.",
            "format_not_writable",
        )


Recogniser = Callable[[Sequence[Audio], str], list[str]]
"""Returns a transcript for each clip, given the clips and a language code."""


class Transcriber(Component):
    """Speech recognition, for recordings without text and for the quality of generations."""

    kind = "transcriber"

    @abstractmethod
    def load(self) -> Recogniser:
        """Load the model, and return its `Recogniser`."""


@dataclass(frozen=True)
class Word:
    """A word of a transcript, with its start and end times in the clip."""

    text: str = field(repr=False)
    start: Seconds
    end: Seconds


class Segmenter(Component):
    """Finds the times of a transcript's words by forced alignment."""

    kind = "segmenter"

    @abstractmethod
    def words(self, audio: Audio, text: str) -> list[Word]:
        """Return the times in `audio` of each of `text.split()`. May raise `Unusable`."""
