"""Recordings with their transcripts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tts_audit.api.audio import Audio, Seconds, Source

MAX_CLIP_SECONDS: Seconds = 600


@dataclass(frozen=True)
class AudioLink:
    """A cell that may name another clip, such as `ref_audio`, which a trainer then reads too."""

    target: Source | str = field(repr=False)
    """The audio, or as `str` the id of a record. The core ignores a target that does not exist."""
    column: str
    origin: str
    """The `Record.origin` of the row that holds the cell."""


@dataclass(frozen=True, eq=False)
class Record:
    """One recording, or a segment of one, with its transcript."""

    id: str
    source: Source = field(repr=False)
    """A file, its bytes, or an object whose `__bytes__` fetches them each time."""
    text: str | None = field(repr=False)
    """None requests an automatic transcript. An empty text is an error."""
    speaker: str | None = None
    start: Seconds = 0
    end: Seconds | None = None
    language: str = "en"
    """Set by the core: from a column `language` that holds a code, or else `data.language`."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The corpus's other metadata, such as `gender`. Results are sliced by these."""
    origin: str = ""
    """The record's location in the corpus, for messages: "list.csv, row 7"."""
    other: "Record | None" = field(default=None, repr=False)
    """Set by the core for a query that `needs_other`: another recording of the speaker, if any."""
    original_id: str | None = None
    """The id of the record of which this is an augmented copy, if the corpus declares one."""
    links: tuple[AudioLink, ...] = field(default=(), repr=False)
    """`Corpus.write` may get a record with another row's links, and must then write those."""

    def audio(self) -> Audio:
        """Decode and return the audio. Raises `OSError` or `ValueError`, as `Audio.read` does."""
        return Audio.read(self.source, self.start, self.end, MAX_CLIP_SECONDS)


@dataclass
class Listing:
    """The output of a corpus reader. Each row is in one of `records`, `problems` and `notes`."""

    records: list[Record] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """An error for each unreadable row, with its location and cause. They stop an audit."""
    notes: list[str] = field(default_factory=list)
    """The rows that were merged or excluded on purpose, with the reason."""
    accepts_speaker: Callable[[str], bool] = bool
    """Returns whether the audit may sample a speaker. A reader may skip the other speakers."""
