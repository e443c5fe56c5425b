"""Writes a subset of a corpus, for `tts-audit holdout`."""

import csv
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tts_audit import AudioLink, InputError, Record, create

TRANSCRIBE_COLUMN = "transcribe"
"""`true` in it marks a row that has no transcript on purpose."""


def write_manifest(records: Sequence[Record], stem: Path) -> Path:
    """Write `records` to a manifest at `stem` plus a suffix, and return its path.

    This serves layouts that are not a single list. The format is CSV, or NeMo's JSON Lines if a
    record is a segment of a file.
    """
    rows: list[dict[str, Any]] = []
    has_segments = any(record.start or record.end is not None for record in records)
    for record in records:
        audio = os.path.relpath(Path(str(record.source)).resolve(), stem.parent.resolve())
        span = {"offset": record.start, "duration": (record.end or record.start) - record.start}
        row = {"audio_filepath": audio, **span} if has_segments else {"audio": audio}
        fields = {"text": record.text, "speaker": record.speaker, "id": record.id}
        marker = {TRANSCRIBE_COLUMN: "true"} if record.text is None else {}
        links = {link.column: _format_target(link, stem.parent) for link in record.links}
        rows.append({**row, **fields, **record.columns, **links, **marker})
    path = stem.with_suffix(".jsonl" if has_segments else ".csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        if has_segments:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
            writer.writeheader()
            writer.writerows(rows)
    return path


def _format_target(link: AudioLink, directory: Path) -> str:
    """Return the id that `link` names, or its file relative to `directory`."""
    if isinstance(link.target, Path):
        return os.path.relpath(link.target.resolve(), directory.resolve())
    return str(link.target)


def link_audio(path: Path, records: Sequence[Record], source_directory: Path) -> Path:
    """Make the audio of `records` reachable from the new list `path`, and return `path`.

    Rows are copied unchanged from the list in `source_directory`, so their relative paths need
    symbolic links next to `path`.
    """
    files = [Path(os.path.normpath(str(record.source))) for record in records]
    root = Path(os.path.commonpath([source_directory, *files]))
    targets = {link.target for record in records for link in record.links}
    linked = (Path(os.path.normpath(target)) for target in targets if isinstance(target, Path))
    files += [file for file in linked if file.is_relative_to(root)]
    if root == source_directory or not _is_round_trip(path, records):
        for name in {file.relative_to(root).parts[0] for file in files}:
            with suppress(OSError):  # The link exists already, or links are unsupported.
                (path.parent / name).symlink_to(root / name, (root / name).is_dir())
    if not _is_round_trip(path, records):
        raise InputError(
            f"--output: a list in {path.parent} would not be read as the original is. Choose a "
            "directory next to the original, or give the list a header.",
            "round_trip_failed",
        )
    return path


def _is_round_trip(path: Path, records: Sequence[Record]) -> bool:
    """Return whether the list `path` has the same audio, text and speaker as `records`."""

    def get_keys(rows: Sequence[Record]) -> list[tuple]:
        return [(os.path.realpath(str(r.source)), r.start, r.text, r.speaker) for r in rows]

    return get_keys(create("corpus", path).read().records) == get_keys(records)
