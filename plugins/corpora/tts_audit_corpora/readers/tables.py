"""Reads rows with named columns from delimited text, JSON or Parquet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tts_audit import InputError, Listing
from tts_audit_corpora.readers.cells import AUDIO_EXTENSION_PATTERN, split_rows, unquote_cell
from tts_audit_corpora.readers.columnar import is_columnar, iter_columnar_rows
from tts_audit_corpora.readers.columns import Row, infer_columns, normalize_column_name
from tts_audit_corpora.readers.json_rows import iter_json_rows
from tts_audit_corpora.readers.layout import add_note, read_list_text

MAX_LINE_LENGTH = 2**17
SEPARATORS = "|\t;,"
PUNCTUATION_SEPARATORS = ";,"
"""The separators that often occur in transcripts."""
JSON_START = re.compile(r"\s*(?:(?://|#|```).*\s+){0,5}+(?:\[\s*)?\{")


class DelimitedFormat(NamedTuple):
    """The detected format of a delimited list."""

    header_line: int
    """0 if the list has no header."""
    separator: str
    names: list[str]
    quoting: bool


@dataclass(frozen=True)
class Table:
    """A list parser. `audio` and `text` are the accepted names of those two columns."""

    audio: Sequence[str]
    text: Sequence[str]
    columns: Sequence[str] | None = None
    """The column names, for a list with no header."""
    literal_tabs: bool = False
    """Whether quotes are ordinary characters when tabs separate the cells."""

    def iter_rows(self, file: Path, listing: Listing) -> Iterator[Row]:
        """Return the rows of `file` in any supported format, and report problems in `listing`."""
        if is_columnar(file):
            return iter_columnar_rows(file)
        text = read_list_text(file)
        if JSON_START.match(text):
            return iter_json_rows(file, text, listing)
        if re.search(f"(?m)^.{{{MAX_LINE_LENGTH + 1}}}", text):
            raise InputError(
                f"{file} has a line of over {MAX_LINE_LENGTH:,} characters. Check it.",
                "list_too_large",
            )
        return self._iter_delimited_rows(file, text, listing)

    def detect_format(self, file: Path, text: str, listing: Listing) -> DelimitedFormat:
        """Return the format of `text`, the content of the delimited list `file`."""
        first_lines = text.split("\n", 50)[:50]
        if header := self._find_header(first_lines):
            header_line, separator, names = header
            _check_header(file, names, first_lines[: header_line - 1], listing)
            quoting = not (self.literal_tabs and separator == "\t")
        else:
            header_line = 0
            separator, names = self._infer_format(file, first_lines, listing)
            quoting = separator in PUNCTUATION_SEPARATORS
        quoting |= first_lines[max(header_line - 1, 0)].startswith('"')
        return DelimitedFormat(header_line, separator, names, quoting)

    def _iter_delimited_rows(self, file: Path, text: str, listing: Listing) -> Iterator[Row]:
        """Yield the rows in `text`, the content of the delimited list `file`."""
        header_line, separator, names, quoting = self.detect_format(file, text, listing)
        text_index = next((names.index(name) for name in self.text if name in names), len(names))
        joined_origins, header_origins = [], []
        file_name = file.name
        line_number = 0
        for line_number, cells in split_rows(text, separator, quoting):
            origin = f"{file_name}, row {line_number}"
            if line_number <= header_line:
                continue
            if (
                header_line
                and normalize_column_name(cells[0][:99]) == names[0]
                and _parse_header(cells) == names
            ):
                header_origins.append(origin)
                continue
            if len(cells) > len(names):
                cells = _drop_trailing_cells(cells, names, text_index)
            if len(cells) > len(names):
                cells = _merge_surplus_cells(cells, names, text_index, separator)
                if len(cells) == len(names):
                    joined_origins.append(origin)
            if len(cells) == len(names):
                values = [unquote_cell(cell, quoting) if '"' in cell else cell for cell in cells]
                yield origin, dict(zip(names, values, strict=True))
            else:
                hint = "fill it in" if len(cells) < len(names) else "put its text in quotes"
                cause = f"the list has {len(names)} columns, and this row has {len(cells)}"
                listing.problems.append(f"{origin}: {cause}; {hint}")
        if separator not in PUNCTUATION_SEPARATORS and 2 * len(joined_origins) > line_number > 2:
            raise InputError(
                f"{file} has more columns than the {len(names)} that are named. Name all.",
                "extra_cells",
            )
        add_note(listing, f"Read {separator!r} as part of the transcript", joined_origins)
        add_note(listing, "Left out, as a repeat of the header", header_origins)

    def _find_header(self, first_lines: list[str]) -> tuple[int, str, list[str]] | None:
        """Return the line number, separator and names of the header in `first_lines`, or None.

        A header with no text column is accepted only as the first row.
        """
        audio_only_header = None
        for separator in reversed(SEPARATORS):
            rows = split_rows("\n".join(first_lines), separator)
            for index, (line_number, cells) in enumerate(rows):
                names = _parse_header(cells)
                if not any(name in self.audio for name in names):
                    continue
                if any(name in self.text for name in names):
                    return line_number, separator, names
                is_widest = audio_only_header is None or len(names) > len(audio_only_header[2])
                if index == 0 and is_widest:
                    audio_only_header = line_number, separator, names
        return audio_only_header

    def _infer_format(
        self, file: Path, first_lines: list[str], listing: Listing
    ) -> tuple[str, list[str]]:
        """Return the separator and column names of `file`, whose `first_lines` have no header."""
        lines = [line for line in first_lines if line.strip()]
        if not lines:
            return ",", []
        # A file name may contain a comma, but rarely a pipe or a tab.
        patterns = [f"[{SEPARATORS}]"] if self.columns else ["[|\t]", "[;,]"]
        for pattern in patterns:
            matches = (re.search(pattern, line) for line in lines)
            line_counts = Counter(match[0] for match in matches if match)
            for separator, line_count in line_counts.items():
                if 2 * line_count <= len(lines):
                    continue
                if self.columns:
                    return separator, list(map(normalize_column_name, self.columns))
                is_punctuation = separator in PUNCTUATION_SEPARATORS
                sample = "\n".join(line.rstrip(f"{separator} ") for line in lines)
                rows = [cells for _, cells in split_rows(sample, separator, quoting=is_punctuation)]
                names = infer_columns(file, rows, listing)
                if "speaker" not in names or not is_punctuation:
                    return separator, names
        raise InputError(
            f"{file} has no header. Name its columns in row 1: audio,text,speaker", "missing_header"
        )


def _parse_header(cells: list[str]) -> list[str]:
    """Return the normalized column names in `cells`, without trailing empty ones."""
    names = [normalize_column_name(cell[:99]) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _check_header(
    file: Path, names: list[str], preceding_lines: list[str], listing: Listing
) -> None:
    """Raise on duplicate `names`, and report the `preceding_lines` of the header in `listing`."""
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(
            f"{file} has two columns named {duplicates[0]!r}. Rename one.", "duplicate_column"
        )
    titles = []
    for number, line in enumerate(preceding_lines, 1):
        if AUDIO_EXTENSION_PATTERN.search(line):
            listing.problems.append(
                f"{file.name}, row {number}: it is above the header; move it down"
            )
        elif line.strip(f'{SEPARATORS} "'):
            titles.append(f"{file.name}, row {number}")
    add_note(listing, "Left out, as a title above the header", titles)


def _drop_trailing_cells(cells: list[str], names: list[str], text_index: int) -> list[str]:
    """Return `cells` without the empty cells beyond the last of `names`.

    They are kept if a separator in the transcript, as in "Yes, please", has shifted the row.
    """
    if text_index + 1 < len(names):
        text_cell, next_cell = cells[text_index : text_index + 2]
        if next_cell.startswith(" ") and not text_cell.startswith(" "):
            return cells
    end = len(cells)
    while end > len(names) and not unquote_cell(cells[end - 1]).strip():
        end -= 1
    return cells[:end]


def _merge_surplus_cells(
    cells: list[str], names: list[str], text_index: int, separator: str
) -> list[str]:
    """Return `cells` with the surplus joined into the transcript, if that is unambiguous."""
    surplus = len(cells) - len(names)
    if "raw_text" in names:  # Unambiguous only if both transcripts contain the separator.
        half = len(cells) // 2 + 1
        halves = [cells[0], separator.join(cells[1:half]), separator.join(cells[half:])]
        return halves if len(names) == 3 and surplus % 2 == 0 else cells
    if text_index == len(names) - 1 or (separator == "|" and text_index < len(names)):
        end = text_index + surplus + 1
        return [*cells[:text_index], separator.join(cells[text_index:end]), *cells[end:]]
    return cells
