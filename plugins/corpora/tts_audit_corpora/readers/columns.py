"""Normalizes column names, and infers the columns of a list that has no header."""

import re
from collections import Counter
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from typing import Any

from tts_audit import InputError, Listing
from tts_audit_corpora.readers.cells import unquote_cell
from tts_audit_corpora.readers.layout import normalize_text

Row = tuple[str, dict[str, Any]]
"""A row's origin, and its values by column name."""

# In order of precedence, for a list that has several of them.
AUDIO_COLUMNS = (
    *("audio", "audio_file", "audio_path", "audio_filepath", "audio_filename", "audio_file_name"),
    *("file_name", "filename", "file_path", "filepath", "path", "wav", "wav_path", "wav_file"),
    *("wav_filename", "file", "id"),
)
TEXT_COLUMNS = (
    *("text", "transcript", "transcription", "sentence", "normalized_text", "text_filepath"),
    *("txt", "text_normalized"),
)
SPEAKER_COLUMNS = ("speaker", "speaker_id", "speaker_name", "client_id", "spk", "spk_id")
CANONICAL_NAMES = {
    name.replace("_", ""): name
    for name in (*AUDIO_COLUMNS, *TEXT_COLUMNS, *SPEAKER_COLUMNS, "language")
}
CANONICAL_NAMES["lang"] = "language"
SPEAKER_COLUMN_PATTERN = re.compile(
    "speak|spk|voice|reader|talker|narrat|actor|person|source|^(sid|name)$"
)

# Results are sliced by the extra columns, which must exclude other forms of the transcript.
TEXT_COLUMN_PATTERN = re.compile(
    "te?xt|transcri|sentence|normali[sz]ed|phonem|prompt|caption|translat"
)


@lru_cache(2**12)
def normalize_column_name(raw_name: str) -> str:
    """Return the canonical form of `raw_name`, independent of case, spaces and hyphens."""
    name = re.sub(r"[ _-]+", "_", normalize_text(unquote_cell(raw_name)).casefold())
    return CANONICAL_NAMES.get(name.replace("_", ""), name)


def infer_columns(file: Path, rows: list[list[str]], listing: Listing) -> list[str]:
    """Return the column names for `rows`, a sample of `file`, or raise if they are ambiguous.

    A list with three columns has three common interpretations, which the values distinguish.
    """
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width = max(sorted(widths), key=widths.__getitem__, default=2)
    if _is_header(rows):
        raise InputError(
            f"{file} has the columns {', '.join(map(unquote_cell, rows[0]))}. Identify them with "
            "`audio_column` and `text_column`. If that row is no header, set `columns`.",
            "unknown_columns",
        )
    full_rows = [row for row in rows if len(row) == width]
    column_values = [
        [normalize_text(row[index]).casefold() for row in full_rows] for index in range(width)
    ]
    if width == 2 and not _has_only_speaker_names(column_values[1]):
        return ["audio", "text"]
    if width == 2:
        raise InputError(
            f"{file} seems to list speakers, and no transcripts. Set `columns: [audio, speaker]` "
            "and `transcribe: true`, or `columns: [audio, text]` if those are transcripts.",
            "no_text_column",
        )
    if width >= 4 and all(re.fullmatch(r"[a-z]{2,3}([-_]\w+)?", code) for code in column_values[2]):
        listing.notes.append(f"{file.name} has no header; read as audio|speaker|language|text")
        return ["audio", "speaker", "language", "text", *[""] * (width - 4)]
    if width == 3:
        _, second, third = column_values
        if 2 * sum(map(_is_same_transcript, second, third)) >= len(second):
            return ["audio", "raw_text", "text"]
        has_measurements = _could_be_measurements(second) or _could_be_measurements(third)
        if _could_be_speakers(second) != _could_be_speakers(third) and not has_measurements:
            names = ["speaker", "text"] if _could_be_speakers(second) else ["text", "speaker"]
            listing.notes.append(f"{file.name} has no header; read as audio|{'|'.join(names)}")
            return ["audio", *names]
    raise InputError(
        f"{file} has no header, and its {width} columns could mean several things. Name them in "
        "row 1, or with the option `columns`, one name for each: audio, text, speaker, language or "
        "any other.",
        "ambiguous_columns",
    )


def _is_header(rows: list[list[str]]) -> bool:
    """Return whether the first of `rows` is a header.

    It must consist of identifiers, and either include a known name or precede rows of sentences.
    """
    first, *rest = rows or [[]]
    are_identifiers = all(
        re.fullmatch(r"[a-z_]{1,30}", normalize_column_name(cell[:99])) for cell in first
    )
    if len(first) < 2 or not are_identifiers:
        return False
    has_sentences = bool(rest) and all(" " in "".join(map(str.strip, row)) for row in rest)
    has_no_spaces = " " not in "".join(map(str.strip, first))
    has_known_name = any(normalize_column_name(cell) in CANONICAL_NAMES.values() for cell in first)
    return has_known_name or (has_no_spaces and has_sentences)


def _has_only_speaker_names(values: list[str]) -> bool:
    """Return whether `values`, the second of two columns, are speakers and not transcripts."""
    distinct_count = len(set(values))
    are_identifiers = all(re.fullmatch(r"[\w-]{1,64}", value, re.ASCII) for value in values)
    are_numbered = distinct_count > 1 and all(re.search(r"\d", value) for value in values)
    is_repetitive = 0 < 4 * distinct_count <= len(values)
    return is_repetitive or (are_identifiers and (distinct_count < len(values) or are_numbered))


def _is_same_transcript(raw: str, normalized: str) -> bool:
    """Return whether `raw` is empty or similar to `normalized`."""
    return not raw or SequenceMatcher(None, raw[:199], normalized[:199]).ratio() > 0.6


def _could_be_speakers(values: list[str]) -> bool:
    """Return whether `values` are mostly repeats, or are all identifiers."""
    is_repetitive = 2 * len(set(values)) <= len(values)
    return is_repetitive or all(re.fullmatch(r"[\w.-]{0,64}", value, re.ASCII) for value in values)


def _could_be_measurements(values: list[str]) -> bool:
    """Return whether at least half of `values` are durations, scores or dates.

    Read as speakers, they would put one speaker among both the members and the non-members.
    """
    pattern = r"-?\d*[.,]0*[1-9]\d*|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}"
    return 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) >= len(values)
