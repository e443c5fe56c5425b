"""The base class of the readers, and their shared text functions."""

import math
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from tts_audit import (
    Corpus,
    InputError,
    InputPath,
    Listing,
    Record,
    Seconds,
    normalize_name,
    read_text,
)
from tts_audit_corpora.readers.writing import write_manifest

MAX_LIST_BYTES = 2**31
MAX_GZIPPED_LIST_BYTES = 2**28
MAX_ROW_COUNT = 5_000_000
MAX_TRANSCRIPT_BYTES = 2**20

INVISIBLE_CHARACTERS = re.compile("[\0\ufeff\ud800-\udfff]")
SPEED_AFFIX = re.compile(r"^(sp\d\.\d+-)+(?=.)|(?<=.)(_sp\d\.\d+)+$")
"""The affix that Kaldi and Lhotse add to the id or the speaker of a speed-perturbed copy."""
LIBRI_CHAPTER = re.compile(r"(lbi-)?(?P<reader>\d+)[-_]\d{2,}")
"""A Kaldi or ESPnet speaker name for LibriSpeech or LibriTTS. It is a prefix of the clip id."""
NAMED_CHAPTER = re.compile(r"(?i)(?P<reader>.+?)[-_ ](ch|chap|chapter|book|session)[-_ ]?\d+")


class Layout(Corpus):
    """A corpus on disk. A subclass implements `get_match_priority` and `iter_records`."""

    path: InputPath
    """The corpus directory, or the list file."""
    speaker: str | None = Field(None, min_length=1)
    """The speaker of every record that has none in the corpus."""

    @property
    def root_directory(self) -> Path:
        """Return `path` if it is a directory, and otherwise its parent."""
        return self.path if self.path.is_dir() else self.path.parent

    @classmethod
    @abstractmethod
    def get_match_priority(cls, path: Path) -> int:
        """Return the result of `recognises` for `path`. May raise `OSError`."""

    @abstractmethod
    def iter_records(self, listing: Listing) -> Iterator[Record]:
        """Yield the records, and append problems and notes to `listing`."""

    @classmethod
    def recognises(cls, path: Path) -> int:
        try:
            return cls.get_match_priority(path)
        except OSError:
            return 0

    def read(self) -> Listing:
        return self.read_into(Listing())

    def write(self, records: Sequence[Record], stem: Path) -> Path:
        return write_manifest(records, stem)

    def read_into(self, listing: Listing) -> Listing:
        """Add the records to `listing`, normalize and validate their speakers, and return it."""
        try:
            for record in self.iter_records(listing):
                if self.speaker and not record.speaker:
                    record = replace(record, speaker=self.speaker)
                listing.records.append(record)
        except OSError as error:
            raise InputError(
                f"Can't read {error.filename}: {error.strerror}.", "unreadable_file"
            ) from None
        if not listing.records and not listing.problems:
            listing.problems.append(f"{self.path}: no recordings found in the {self.name} layout")
        _resolve_augmented_copies(listing)
        _merge_chapters(listing)
        _check_speakers(listing)
        return listing


def _resolve_augmented_copies(listing: Listing) -> None:
    """Give each augmented copy in `listing` its `original_id`, and its original's speaker."""
    speaker_by_id = {record.id: record.speaker for record in listing.records}
    renamed: dict[str, None] = {}
    for index, record in enumerate(listing.records):
        original_id: str | None = record.original_id or SPEED_AFFIX.sub("", record.id)
        if original_id == record.id:
            original_id = None
        speaker = record.speaker
        if speaker:
            speaker = SPEED_AFFIX.sub("", speaker_by_id.get(original_id or "") or speaker)
        if speaker != record.speaker:
            renamed[f"{record.speaker} as {speaker}"] = None
        if (speaker, original_id) != (record.speaker, record.original_id):
            listing.records[index] = replace(record, speaker=speaker, original_id=original_id)
    add_note(listing, "The speaker of an augmented copy is read as the original's", renamed)


def _merge_chapters(listing: Listing) -> None:
    """Replace each speaker in `listing` that names a chapter with the chapter's reader.

    Some training recipes treat each chapter as a speaker, which would make one person both a member
    and a non-member.
    """
    merged: dict[str, None] = {}
    for index, record in enumerate(listing.records):
        speaker = record.speaker or ""
        libri_match = speaker in record.id and LIBRI_CHAPTER.fullmatch(speaker)
        if match := libri_match or NAMED_CHAPTER.fullmatch(speaker):
            listing.records[index] = replace(record, speaker=match["reader"])
            merged[f"{speaker} as {match['reader']}"] = None
    add_note(listing, "A speaker that names a chapter is read as its reader", merged)


def _check_speakers(listing: Listing) -> None:
    """Report missing speakers and nearly identical speaker names in `listing`."""
    origins_without_speaker = [record.origin for record in listing.records if not record.speaker]
    if len(origins_without_speaker) < len(listing.records):
        add_note(listing, "No speaker is named", origins_without_speaker)
    # One speaker under two names could be among both the members and the non-members.
    origin_by_speaker = {
        record.speaker: record.origin for record in listing.records if record.speaker
    }
    speaker_by_normalized_name: dict[str, str] = {}
    speakers_by_unpadded_name: dict[str, list[str]] = {}
    for speaker, origin in origin_by_speaker.items():
        normalized = normalize_name(speaker)
        if (other := speaker_by_normalized_name.setdefault(normalized, speaker)) == speaker:
            speakers_by_unpadded_name.setdefault(normalized.lstrip("0"), []).append(speaker)
        else:
            listing.problems.append(
                f"{origin}: its speaker {speaker!r} is nearly {other!r}; "
                "spell them alike, or rename one"
            )
    similar_names = [
        " and ".join(names) for names in speakers_by_unpadded_name.values() if len(names) > 1
    ]
    add_note(listing, "Kept as different speakers, though only leading zeros differ", similar_names)


def add_note(listing: Listing, message: str, origins: Collection[str]) -> None:
    """Append one note with `message` and the first three `origins` to `listing`, if any exist."""
    if origins:
        suffix = f"; and {len(origins) - 3:,} more" if len(origins) > 3 else ""
        listing.notes.append(f"{message}: {'; '.join(list(origins)[:3])}{suffix}")


def normalize_text(text: str) -> str:
    """Return `text` in NFC, with single spaces and without invisible characters."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE_CHARACTERS.sub("", text)).split())


def read_list_text(file: Path) -> str:
    """Return the text of the list `file`. Raise `InputError` above the byte or row limit."""
    is_gzipped = file.suffix.lower() == ".gz"
    text = read_text(file, MAX_GZIPPED_LIST_BYTES if is_gzipped else MAX_LIST_BYTES)
    check_row_count(file, text.count("\n"))
    return text


def check_row_count(file: Path, row_count: int) -> None:
    """Raise `InputError` if `row_count`, of `file`, exceeds `MAX_ROW_COUNT`."""
    if row_count > MAX_ROW_COUNT:
        raise InputError(
            f"{file} is over the limit of {MAX_ROW_COUNT:,} rows. List a sample of them.",
            "list_too_large",
        )


def iter_lines(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the origin and the text of each non-blank line of `file`."""
    name = file.name
    for number, line in enumerate(read_list_text(file).split("\n"), 1):
        if line.strip():
            yield f"{name}, row {number}", line


def read_transcript(file: Path, listing: Listing) -> str | None:
    """Return the normalized text of `file`, or None after adding a problem to `listing`."""
    try:
        return normalize_text(read_text(file, MAX_TRANSCRIPT_BYTES))
    except InputError as error:
        listing.problems.append(str(error))
        return None


class InvalidRowError(Exception):
    """A row cannot be read. The message never quotes the row, which may be private."""


def parse_seconds(value: object, field_name: str) -> Seconds:
    """Return `value` as a time in seconds, or raise `InvalidRowError` naming `field_name`."""
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 10**6:
        raise InvalidRowError(f"its {field_name} must be a number of seconds, such as 2.5")
    return seconds
