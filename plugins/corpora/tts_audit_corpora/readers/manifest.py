"""The generic manifest reader, and the base of every layout with one list row per clip."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from tts_audit import InputError, InputPath, Listing, Record
from tts_audit_corpora.readers.columnar import EmbeddedAudio, is_columnar
from tts_audit_corpora.readers.columns import (
    AUDIO_COLUMNS,
    SPEAKER_COLUMN_PATTERN,
    SPEAKER_COLUMNS,
    TEXT_COLUMN_PATTERN,
    TEXT_COLUMNS,
    Row,
    normalize_column_name,
)
from tts_audit_corpora.readers.files import AudioFinder, is_audio, list_directory, read_file_prefix
from tts_audit_corpora.readers.layout import (
    InvalidRowError,
    Layout,
    add_note,
    normalize_text,
    read_transcript,
)
from tts_audit_corpora.readers.links import find_links, has_replaced_links
from tts_audit_corpora.readers.subsets import RowKey, select_rows, write_columnar
from tts_audit_corpora.readers.tables import Table
from tts_audit_corpora.readers.writing import TRANSCRIBE_COLUMN, link_audio

LIST_NAME = re.compile(r"[^.].*\.(csv|tsv|jsonl|jsonl\.gz)|(metadata|.*manifest).*", re.IGNORECASE)


class Manifest(Layout):
    """A table with the columns audio, text and speaker, and optionally id and any others."""

    name = "manifest"
    signature: ClassVar[bytes] = rb"(audio|file|path|wav).*(text|transcri|sentence)|text.*audio"
    """A pattern that matches the prefix of a list in this layout."""
    default_names: ClassVar[Sequence[str]] = ("manifest.csv", "metadata.csv")
    """The file names to prefer when `path` is a directory."""

    audio_folder: InputPath | None = None
    """The directory that audio paths are relative to. By default, that of the list."""
    audio_column: str | None = None
    """The column of audio paths, if its name is not a standard one."""
    text_column: str | None = None
    """The column of transcripts, if its name is not a standard one."""
    speaker_column: str | None = None
    """The column of speakers, if its name is not a standard one."""
    columns: tuple[str, ...] | None = None
    """The names of the columns of a list that has no header."""
    transcribe: bool = False
    """Whether to transcribe the rows that have no text with speech recognition."""

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        if cls is not Manifest:
            return 30 * bool(cls.find_matching_lists(path))
        if not path.is_dir():
            return 10 * (not is_audio(path.name))
        names = {name.lower() for name in list_directory(path)}
        if cls.default_names[0] in names:
            return 50
        return 10 * bool(names & {*cls.default_names} or cls.find_matching_lists(path))

    @classmethod
    def find_matching_lists(cls, path: Path) -> list[Path]:
        """Return the lists that match `signature`, in the directory or the file `path`."""
        names = [name for name in list_directory(path) if LIST_NAME.fullmatch(name)][:50]
        files = [path / name for name in names] if path.is_dir() else [path]
        return [file for file in files if re.search(cls.signature, read_file_prefix(file))]

    def select_lists(self, listing: Listing) -> list[Path]:
        """Return the lists to read in `self.path`, and note the skipped ones in `listing`."""
        file_by_name = {name.lower(): self.path / name for name in list_directory(self.path)}
        matching = self.find_matching_lists(self.path)
        defaults = [file_by_name[name] for name in self.default_names if name in file_by_name]
        if not defaults and len(matching) != 1:
            choices = " or ".join(file.name for file in matching)
            choices = choices or f"such as {self.default_names[0]}"
            raise InputError(
                f"{self.path} is a directory. Give the path of one list, {choices}.",
                "ambiguous_list",
            )
        selected = (defaults or matching)[0]
        skipped = [file.name for file in matching if file != selected]
        add_note(
            listing, f"Read {selected.name} alone. Give another list's own path to read it", skipped
        )
        return [selected]

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        records = []
        files = self.select_lists(listing) if self.path.is_dir() else [self.path]
        has_many_directories = len({file.parent for file in files}) > 1
        for file in files:
            finder = self.make_finder(self.audio_folder or file.parent)
            prefix = ""
            if has_many_directories:
                prefix = "".join(f"{part}/" for part in file.parent.relative_to(self.path).parts)
            for origin, row in self.iter_rows(file, listing):
                try:
                    record = self.parse_record(row, prefix + origin, finder, listing)
                except InvalidRowError as error:
                    listing.problems.append(f"{prefix}{origin}: {error}")
                    continue
                has_explicit_id = bool(_get_cell_text(row, "id"))
                if prefix and not has_explicit_id:
                    record = replace(record, id=prefix + record.id)
                records.append((record, has_explicit_id))
            finder.add_notes(listing)
        if not (self.speaker or any(record.speaker for record, _ in records)):
            column_names = {name for record, _ in records for name in record.columns}
            speaker_candidates = sorted(filter(SPEAKER_COLUMN_PATTERN.search, column_names))
            add_note(
                listing,
                "No speakers were read. If a column names them, set `speaker_column`",
                speaker_candidates,
            )
        return _make_ids_unique(records)

    def write(self, records: Sequence[Record], stem: Path) -> Path:
        files = self.select_lists(Listing()) if self.path.is_dir() else [self.path]

        @cache
        def find_list(name: str) -> Path:
            return next(file for file in files if file.as_posix().endswith(f"/{name}"))

        def parse_origin(origin: str) -> RowKey:
            name, _, row_number = origin.rpartition(", row ")
            return find_list(name), int(row_number)

        rows = [parse_origin(record.origin) for record in records]
        replacements = {
            row: (parse_origin(record.links[0].origin), record.links)
            for row, record in zip(rows, records, strict=True)
            if has_replaced_links(record)
        }
        is_embedded = not isinstance(records[0].source, Path)
        if len(files) > 1 and not is_embedded:
            return super().write(records, stem)
        if is_columnar(files[0]):
            path = stem.with_suffix(".parquet")
            write_columnar(files, set(rows), replacements, path)
        else:
            path = stem.with_suffix(Path(files[0].name.removesuffix(".gz")).suffix)
            text = select_rows(self.make_table(), files[0], set(rows), replacements)
            path.write_text(text, "utf-8", newline="\n")
        return path if is_embedded else link_audio(path, records, files[0].parent)

    def iter_rows(self, file: Path, listing: Listing) -> Iterator[Row]:
        """Return the rows of the list `file`."""
        return self.make_table().iter_rows(file, listing)

    def make_table(self) -> Table:
        """Return the parser for this reader's column options."""
        return Table(
            _get_candidate_columns(self.audio_column, AUDIO_COLUMNS),
            _get_candidate_columns(self.text_column, TEXT_COLUMNS),
            self.columns,
        )

    def make_finder(self, directory: Path) -> AudioFinder:
        """Return the resolver for audio paths that are relative to `directory`."""
        return AudioFinder([directory, directory / "wavs"])

    def parse_record(
        self, row: dict[str, Any], origin: str, finder: AudioFinder, listing: Listing
    ) -> Record:
        """Return the record for `row`, or raise `InvalidRowError`."""
        embedded_columns = [key for key, value in row.items() if isinstance(value, EmbeddedAudio)]
        audio_candidates = sorted(embedded_columns, key=lambda key: key != "audio") or AUDIO_COLUMNS
        audio_column = self._find_column(
            row, "audio", self.audio_column, audio_candidates, required=True
        )
        is_marked = str(row.get(TRANSCRIBE_COLUMN)).strip().lower() == "true"
        transcribe = self.transcribe or is_marked
        text_column = self._find_column(
            row, "text", self.text_column, TEXT_COLUMNS, required=not transcribe
        )
        speaker_column = self._find_column(
            row, "speaker", self.speaker_column, SPEAKER_COLUMNS, required=False
        )
        if audio_column in embedded_columns:
            source = row[audio_column]
            default_id = _get_cell_text(row, "utt") or origin.replace(", row ", "#")
        else:
            listed_path = _get_cell_text(row, audio_column)
            source = finder.find(listed_path, origin)
            default_id = finder.derive_id(listed_path, source)
        text = _get_cell_text(row, text_column)
        if text_column == "text_filepath":
            if (file_text := read_transcript(finder.find(text, origin), Listing())) is None:
                raise InvalidRowError("its text_filepath is missing, or is not text")
            text = file_text
        main_columns = {audio_column, text_column, speaker_column, "id", "utt"}
        cells = {column: value for column, value in row.items() if column not in main_columns}
        extra_values = {
            column: normalize_text(str(value))
            for column, value in cells.items()
            if column not in ("", TRANSCRIBE_COLUMN, *AUDIO_COLUMNS)
            and isinstance(value, str | int | float)
            and not TEXT_COLUMN_PATTERN.search(column)
        }
        return Record(
            normalize_text(_get_cell_text(row, "id")) or default_id,
            source,
            normalize_text(text) or (None if transcribe else ""),
            normalize_text(_get_cell_text(row, speaker_column)) or None,
            columns={key: value for key, value in extra_values.items() if value},
            origin=origin,
            links=find_links(cells, origin, finder),
        )

    def _find_column(
        self,
        row: dict[str, Any],
        role: str,
        configured: str | None,
        defaults: Sequence[str],
        required: bool,
    ) -> str | None:
        """Return the column of `row` for `role`: `configured`, or else the first of `defaults`.

        If it is absent, raise when it is `required` or `configured`, and otherwise return None.
        """
        for name in _get_candidate_columns(configured, defaults):
            if name in row:
                return name
        if required or configured:
            hint = f"add it, or name it in `{role}_column`"
            if role == "text":
                hint += ", or set `transcribe: true`"
            available = ", ".join(name[:30] for name in row if name)[:200]
            raise InvalidRowError(
                f"it has no column {configured or role!r} among {available}; {hint}"
            )
        return None


def _get_candidate_columns(configured: str | None, defaults: Sequence[str]) -> Sequence[str]:
    """Return the normalized `configured` name if it is set, and otherwise `defaults`."""
    return [normalize_column_name(configured)] if configured else defaults


def _get_cell_text(row: dict[str, Any], column: str | None) -> str:
    """Return the scalar in `column` of `row` as a string, or "" if there is none."""
    value = row.get(column) if column else None
    if isinstance(value, dict | list | bytes | bool):
        raise InvalidRowError(f"its {column} must be a single string")
    return "" if value is None else str(value)


def _make_ids_unique(records: list[tuple[Record, bool]]) -> Iterator[Record]:
    """Yield `records`, with the extension appended to derived ids that collide (a.wav, a.mp3)."""
    sources = defaultdict(set)
    for record, _ in records:
        sources[record.id].add(record.source)
    for record, has_explicit_id in records:
        if len(sources[record.id]) > 1 and not has_explicit_id and isinstance(record.source, Path):
            record = replace(record, id=record.id + record.source.suffix)
        yield record
