"""Reads rows from JSON and JSON Lines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tts_audit import InputError, Listing
from tts_audit_corpora.readers.columns import Row, normalize_column_name
from tts_audit_corpora.readers.layout import check_row_count

MAX_JSON_VALUE_LENGTH = 2**24

# Numbers are kept as strings, since a speaker such as 19 is an identifier.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


def iter_json_rows(file: Path, text: str, listing: Listing) -> Iterator[Row]:
    """Yield the objects in `text`, the content of `file`: JSON Lines, or one array."""
    name, is_array = file.name, text.lstrip().startswith("[")
    for line_number, line in enumerate([text] if is_array else text.split("\n"), 1):
        if len(line) > MAX_JSON_VALUE_LENGTH:
            raise InputError(
                f"{file} has a JSON value of over 16 MB. Write one object to a line.",
                "list_too_large",
            )
        if not line.strip():
            continue
        try:
            value = DECODER.decode(line.lstrip("\ufeff"))
        except (json.JSONDecodeError, RecursionError) as error:
            row_number = line_number + getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "nested too deeply")
            listing.problems.append(f"{name}, row {row_number}: it is not valid JSON ({cause})")
            continue
        check_row_count(file, len(value) if is_array else 0)
        for row_number, item in enumerate(value, 1) if is_array else [(line_number, value)]:
            if isinstance(item, dict):
                yield f"{name}, row {row_number}", _normalize_keys(item)
            else:
                listing.problems.append(f"{name}, row {row_number}: it is not a JSON object")


def _normalize_keys(item: dict[str, Any]) -> dict[str, Any]:
    """Return `item` with normalized column names as keys."""
    return {normalize_column_name(key): value for key, value in item.items()}
