"""The reader for Hugging Face's AudioFolder layout."""

import re
from pathlib import Path
from typing import Any

from tts_audit import Listing, Record
from tts_audit_corpora.readers.files import AudioFinder, list_directory, read_file_prefix
from tts_audit_corpora.readers.layout import add_note
from tts_audit_corpora.readers.manifest import Manifest

METADATA_NAME = re.compile(r"metadata\.(csv|jsonl|parquet)", re.IGNORECASE)


class AudioFolder(Manifest):
    """Hugging Face's AudioFolder: `metadata.csv`, `.jsonl` or `.parquet`, with `file_name`."""

    name = "audiofolder"
    default_names = ("metadata.csv", "metadata.jsonl", "metadata.parquet")

    @classmethod
    def find_matching_lists(cls, path: Path) -> list[Path]:
        files = _find_metadata_files(path, depth=2) if path.is_dir() else [path]
        return [
            file
            for file in files
            if METADATA_NAME.fullmatch(file.name)
            and (file.suffix.lower() == ".parquet" or b"file_name" in read_file_prefix(file))
        ]

    def select_lists(self, listing: Listing) -> list[Path]:
        if len(files := _find_metadata_files(self.path, depth=2)) > 1:
            names = [file.relative_to(self.path).as_posix() for file in files]
            message = "Read as one corpus. Give one split's directory to read it alone"
            add_note(listing, message, names)
        return files

    def parse_record(
        self, row: dict[str, Any], origin: str, finder: AudioFinder, listing: Listing
    ) -> Record:
        if len(file_name_columns := [key for key in row if key.endswith("file_name")]) == 1:
            row.setdefault("file_name", row[file_name_columns[0]])
            if file_name_columns[0] != "file_name" and not self.audio_column:
                del row[file_name_columns[0]]
        return super().parse_record(row, origin, finder, listing)


def _find_metadata_files(directory: Path, depth: int) -> list[Path]:
    """Return the first metadata file in `directory`, or those of splits up to `depth` below."""
    names = list_directory(directory)
    if files := [directory / name for name in names if METADATA_NAME.fullmatch(name)]:
        return files[:1]
    split_names = [name for name in names if "." not in name] if depth and len(names) < 100 else []
    return [
        file for name in split_names for file in _find_metadata_files(directory / name, depth - 1)
    ]
