"""The record that a checkpoint was selected by its leakage, for which a gate must correct."""

import json
from pathlib import Path

from tts_audit.api.errors import InputError
from tts_audit.api.text_files import read_json

SELECTION_FILE = ".tts-audit-selection.json"
"""It is hidden, so that it does not change the hash of a checkpoint's directory."""


def record_selection(directory: Path, candidate_count: int) -> None:
    """Record that the leakage of `candidate_count` checkpoints in `directory` was looked at.

    A higher count, from an earlier run in `directory`, is kept.
    """
    path = directory / SELECTION_FILE
    count = max(candidate_count, _read_count(path))
    directory.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps({"candidates": count}))
    draft.replace(path)


def read_candidate_count(checkpoint: Path) -> int:
    """Return the count that is recorded in or beside `checkpoint`, or 1 if there is none."""
    return max(_read_count(path / SELECTION_FILE) for path in (checkpoint, checkpoint.parent))


def _read_count(path: Path) -> int:
    count = read_json(path).get("candidates") if path.is_file() else 1
    if not isinstance(count, int) or count < 1:
        message = f"{path} is damaged. Set `gate.candidates` to the number of evaluations."
        raise InputError(message, "invalid_json")
    return count
