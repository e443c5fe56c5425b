"""Reads text files in common encodings, within a size limit."""

import gzip
import json
import re
import unicodedata
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

from tts_audit.api.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
CHUNK_BYTES = 2**20
MAX_JSON_BYTES = 2**24


def read_text(path: Path, most_bytes: int) -> str:
    """Return the text of the UTF-8, UTF-16 or Windows-1252 file `path`, with LF line endings.

    A `.gz` file is decompressed. Raises `InputError` if the file is unreadable, or if its size
    before or after decompression exceeds `most_bytes`.
    """
    from charset_normalizer import from_bytes

    try:
        _check_size(path, path.stat().st_size, most_bytes)
        with gzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb") as file:
            # One read would reserve memory for the whole limit.
            chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
            data = b"".join(islice(chunks, most_bytes // CHUNK_BYTES + 1))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is damaged"
        raise InputError(
            f"Can't read {path}: {cause}. Check the file and its path.", "unreadable_file"
        ) from None
    _check_size(path, len(data), most_bytes)
    # On a short text, the detector can prefer another encoding to valid UTF-8.
    encodings = ["utf_8"] if _is_utf8(data) else ENCODINGS
    decoded = from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False).best()
    if decoded is None or (decoded.encoding == "cp1252" and not _is_plausible_cp1252(data)):
        raise InputError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.",
            "unknown_encoding",
        )
    return str(decoded).replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file `path`, or raise `InputError`."""
    try:
        return dict(json.loads(read_text(path, MAX_JSON_BYTES)))
    except (TypeError, ValueError):
        raise InputError(f"{path} is not a JSON object. Copy it again.", "invalid_json") from None


def normalize_name(name: str) -> str:
    """Return `name` in NFKC and case-folded, without a trailing period or a spreadsheet's `.0`."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").rstrip(".")


def _is_utf8(data: bytes) -> bool:
    """Return whether `data` is valid UTF-8 with no NUL, which would indicate UTF-16."""
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


def _is_plausible_cp1252(data: bytes) -> bool:
    """Return False if `data` has UTF-8 or Cyrillic text. The detector misses a few such rows."""
    return data.decode(errors="ignore").isascii() and not re.search(rb"[\xc0-\xff]{4}", data)


def _check_size(path: Path, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        limit = f"{max_bytes / 2**20:,g} MB"
        raise InputError(
            f"{path} is over the limit of {limit} for such a file. Shorten it.", "file_too_large"
        )
