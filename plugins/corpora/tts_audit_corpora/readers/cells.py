"""Splits delimited text into cells.

Python's `csv` reads all rows after an unpaired quote as one cell, and drops the quotes of a
transcript that begins with one. Here a cell is quoted only if its closing quote is at its end.
"""

import re
from collections.abc import Iterator
from functools import cache

from tts_audit_corpora.readers.files import AUDIO_EXTENSIONS

QUOTED_CELL = r' *+"(?:[^"]++|"")*+" *+'
QUOTED_CELL_PATTERN = re.compile(QUOTED_CELL)
AUDIO_EXTENSION_PATTERN = re.compile(rf"\.(?:{AUDIO_EXTENSIONS})\b", re.IGNORECASE)


def split_rows(text: str, separator: str, quoting: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the raw cells of each non-blank row of `text`.

    With `quoting`, a quoted cell may contain `separator` and line breaks.
    """
    start, line_number = 0, 1
    while start < len(text):
        end = text.find("\n", start)
        line = text[start : end if end >= 0 else None]
        cells = line.split(separator)
        if quoting and '"' in line:
            cells = _split_quoted_row(text, start, separator)
            if _has_unclosed_quote(cells, separator):
                cells = _split_quoted_row(line, 0, separator)
            line = separator.join(cells)
        if line.replace(separator, "").replace('""', "").strip():
            yield line_number, cells
        start += len(line) + 1
        line_number += line.count("\n") + 1


def unquote_cell(cell: str, quoting: bool = True) -> str:
    """Return the value of `cell`.

    Without `quoting`, quotes are removed only if doubled quotes show that a CSV writer added them.
    """
    if '"' in cell and QUOTED_CELL_PATTERN.fullmatch(cell):
        content = cell.strip(" ")[1:-1]
        if quoting or '""' in content:
            return content.replace('""', '"')
    return cell


@cache
def _compile_cell_pattern(separator: str) -> re.Pattern[str]:
    """Return the pattern of one quoted or unquoted cell that ends at `separator` or a newline."""
    terminators = re.escape(separator) + r"\n"
    return re.compile(rf"{QUOTED_CELL}(?![^{terminators}])|[^{terminators}]*")


def _split_quoted_row(text: str, start: int, separator: str) -> list[str]:
    """Return the raw cells of the row that begins at index `start` of `text`."""
    cells = []
    for match in _compile_cell_pattern(separator).finditer(text, start):
        if match.start() == start:
            cells.append(match[0])
            if not text.startswith(separator, match.end()):
                break
            start = match.end() + 1
    return cells


def _has_unclosed_quote(cells: list[str], separator: str) -> bool:
    """Return whether a multi-line cell in `cells` spans the unpaired quotes of separate rows."""
    if not any("\n" in cell for cell in cells):
        return False
    lines = [line for line in separator.join(cells).split("\n") if line.strip()]
    if audio_line_count := sum(bool(AUDIO_EXTENSION_PATTERN.search(line)) for line in lines):
        return audio_line_count > 1
    return all(line.count(separator) >= len(cells) - 1 for line in lines)
