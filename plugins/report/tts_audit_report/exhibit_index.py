"""Identifies the exhibit files that tts-audit wrote, so that no other file is deleted."""

import json
import re
from pathlib import Path

EXHIBITS_DIRECTORY = "exhibits"
EXHIBIT_INDEX = "index.json"
EXHIBIT_KEYS = {"id", "text", "attack", "score", "audio", "similarity"}
EXHIBIT_AUDIO = re.compile(r"\d+-[a-z]+\.wav")


def find_exhibit_files(directory: Path) -> list[Path]:
    """Return the audio files that the exhibit index in `directory` lists, and last the index.

    The list is empty if the index is missing or was not written by tts-audit.
    """
    index = directory / EXHIBIT_INDEX
    try:
        entries = json.loads(index.read_bytes())
        if not isinstance(entries, list):
            return []
        if not all(entry.keys() >= EXHIBIT_KEYS for entry in entries):
            return []
        names = [name for entry in entries for name in entry["audio"].values()]
        audio_files = [directory / name for name in names if EXHIBIT_AUDIO.fullmatch(name)]
    except (OSError, ValueError, TypeError, AttributeError):
        return []
    return [*audio_files, index]
