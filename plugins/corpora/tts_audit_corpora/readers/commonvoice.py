"""The reader for Common Voice."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tts_audit import InputError, Listing, Record
from tts_audit_corpora.readers.columns import Row
from tts_audit_corpora.readers.files import AudioFinder, list_directory
from tts_audit_corpora.readers.layout import add_note
from tts_audit_corpora.readers.manifest import Manifest
from tts_audit_corpora.readers.tables import Table

SPLIT_FILES = ("train.tsv", "dev.tsv", "test.tsv")
GENDERS = {"male_masculine": "male", "female_feminine": "female"}


class CommonVoice(Manifest):
    """Common Voice: `validated.tsv`, or else its three splits, or Spontaneous Speech's list."""

    name = "commonvoice"
    signature = rb"client_id.*sentence|sentence.*client_id|client_id.*audio_file.*transcription"
    default_names = ("validated.tsv",)

    @classmethod
    def find_matching_lists(cls, path: Path) -> list[Path]:
        return super().find_matching_lists(next(_iter_locale_directories(path), path))

    def select_lists(self, listing: Listing) -> list[Path]:
        if len(locales := [*_iter_locale_directories(self.path)]) > 1:
            raise InputError(
                f"{self.path} has {len(locales)} languages. Give the directory of one.",
                "ambiguous_list",
            )
        file_by_name = {file.name: file for file in self.find_matching_lists(self.path)}
        selected = (
            [name for name in self.default_names if name in file_by_name]
            or [name for name in SPLIT_FILES if name in file_by_name]
            or [name for name in file_by_name if name.startswith("ss-corpus")]
        )
        if not selected:
            return super().select_lists(listing)
        skipped = [name for name in file_by_name if name not in selected]
        add_note(
            listing, f"Read {', '.join(selected)}. Give another list's own path to read it", skipped
        )
        return [file_by_name[name] for name in selected]

    def iter_rows(self, file: Path, listing: Listing) -> Iterator[Row]:
        untranscribed = []
        for origin, row in super().iter_rows(file, listing):
            if not (row.get("transcription", "-") or self.transcribe):
                untranscribed.append(origin)
            elif self.speaker_column or listing.accepts_speaker(row.get("client_id") or "-"):
                yield origin, row
        add_note(listing, "Left out, as answers that nobody has transcribed yet", untranscribed)

    def make_table(self) -> Table:
        return replace(super().make_table(), literal_tabs=True)

    def make_finder(self, directory: Path) -> AudioFinder:
        # Training recipes convert the clips to WAV without updating the list.
        return AudioFinder(
            [directory / "clips", directory / "audios", directory], any_extension=True
        )

    def parse_record(
        self, row: dict[str, Any], origin: str, finder: AudioFinder, listing: Listing
    ) -> Record:
        for votes in ("up_votes", "down_votes"):
            row.pop(votes, None)
        row["gender"] = GENDERS.get(str(row.get("gender")), row.get("gender"))
        return super().parse_record(row, origin, finder, listing)


def _iter_locale_directories(path: Path, depth: int = 2) -> Iterator[Path]:
    """Yield each directory with clips, at most `depth` levels below `path`.

    An archive extracts to a release directory with a subdirectory for its language.
    """
    names = list_directory(path)
    if {"clips", "audios"} & {*names}:
        yield path
    elif depth and len(names) < 300:
        for name in names:
            yield from _iter_locale_directories(path / name, depth - 1)
