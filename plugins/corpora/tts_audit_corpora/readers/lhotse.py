"""The reader for Lhotse manifests."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tts_audit import InputError, Listing, Record
from tts_audit_corpora.readers.columns import Row
from tts_audit_corpora.readers.files import AudioFinder, list_directory, read_file_prefix
from tts_audit_corpora.readers.json_rows import iter_json_rows
from tts_audit_corpora.readers.layout import (
    InvalidRowError,
    Layout,
    add_note,
    normalize_text,
    parse_seconds,
    read_list_text,
)

MANIFEST_NAME = re.compile(r"(?!\.).*(cuts|supervisions).*\.jsonl?(\.gz)?", re.IGNORECASE)
SIGNATURE = re.compile(rb'"(supervisions|sources)" *: *\[|"recording_id".*"channel"', re.DOTALL)
MALFORMED_ROW_ERRORS = (AttributeError, KeyError, TypeError)


class Lhotse(Layout):
    """Lhotse cuts, or supervisions with a recordings manifest. Each supervision is a record."""

    name = "lhotse"

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        files = _find_manifests(path)[:1] if path.is_dir() else [path]
        prefixes = [read_file_prefix(file) for file in files]
        has_manifest_name = MANIFEST_NAME.fullmatch(path.name) or path.is_dir()
        return 35 * any(
            SIGNATURE.search(prefix) or (has_manifest_name and b"recording_id" in prefix)
            for prefix in prefixes
        )

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        files = _find_manifests(self.path) if self.path.is_dir() else [_find_sibling(self.path)]
        if len(files) > 1:
            names = [file.name for file in files]
            add_note(
                listing, "Read as one corpus. Give one manifest's own path to read it alone", names
            )
        for file in files:
            finder = AudioFinder([file.parent, *file.parents[1:4]])
            unsupervised = []
            for origin, cut in _iter_cuts(file, listing):
                try:
                    if "tracks" in cut:
                        raise InvalidRowError(
                            "it mixes or pads audio; export it with `save_audios`"
                        )
                    records = [
                        _parse_supervision(cut, supervision, origin, finder)
                        for supervision in cut["supervisions"]
                    ]
                except InvalidRowError as error:
                    listing.problems.append(f"{origin}: {error}")
                except MALFORMED_ROW_ERRORS:
                    listing.problems.append(f"{origin}: it is not a Lhotse cut or supervision")
                else:
                    if not records:
                        unsupervised.append(origin)
                    yield from records
            add_note(listing, "Left out, as cuts with no supervision", unsupervised)
            finder.add_notes(listing)


def _find_manifests(directory: Path) -> list[Path]:
    """Return the cut manifests in `directory`, or else its supervision manifests.

    Cuts contain the supervisions that they were made from, so reading both would duplicate them.
    """
    names = [name for name in list_directory(directory) if MANIFEST_NAME.fullmatch(name)]
    cut_names = [name for name in names if "cuts" in name.lower()]
    return [directory / name for name in cut_names or names]


def _find_sibling(file: Path, old: str = "recordings", new: str = "supervisions") -> Path:
    """Return the file named as `file` with `old` replaced by `new`, or `file` if there is none."""
    sibling = file.with_name(file.name.replace(old, new))
    return sibling if sibling.exists() else file


def _iter_cuts(file: Path, listing: Listing) -> Iterator[Row]:
    """Yield the cuts in `file`. A supervision row is wrapped in a cut of its whole recording."""
    recordings = None
    for origin, row in iter_json_rows(file, read_list_text(file), listing):
        if "recording_id" in row:
            if recordings is None:
                recordings = _read_recordings(file, listing)
            recording = recordings.get(str(row["recording_id"]))
            row = {"start": 0, "recording": recording, "supervisions": [row]}
        yield origin, row


def _read_recordings(supervisions: Path, listing: Listing) -> dict[str, dict[str, Any]]:
    """Return the recordings by id, from the manifest next to the file `supervisions`."""
    if (file := _find_sibling(supervisions, "supervisions", "recordings")) == supervisions:
        raise InputError(
            f"{supervisions} needs its manifest of recordings beside it.",
            "missing_recordings_manifest",
        )
    return {
        str(row.get("id")): row for _, row in iter_json_rows(file, read_list_text(file), listing)
    }


def _parse_supervision(
    cut: dict[str, Any], supervision: dict[str, Any], origin: str, finder: AudioFinder
) -> Record:
    """Return the record for `supervision` of `cut`."""
    if not (recording := cut.get("recording")):
        raise InvalidRowError("its recording is not in the manifest")
    if any(step["name"] != "Resample" for step in recording.get("transforms") or []):
        raise InvalidRowError("its audio is altered as it loads; export it with `save_audios`")
    channel = supervision.get("channel", "0")
    channels = channel if isinstance(channel, list) else [channel]
    source = next((item for item in recording["sources"] if item["channels"] == channels), None)
    if source is None:
        raise InvalidRowError(
            "its channels are not those of one file; export it with `save_audios`"
        )
    if source["type"] != "file":
        raise InvalidRowError("its audio is not a file, and commands and URLs are never followed")
    cut_start = parse_seconds(cut["start"], "start")
    start = cut_start + parse_seconds(supervision["start"], "supervision's start")
    gender = normalize_text(supervision.get("gender") or "").lower()
    return Record(
        normalize_text(supervision["id"]),
        finder.find(source["source"], origin),
        normalize_text(supervision.get("text") or ""),
        normalize_text(supervision.get("speaker") or "") or None,
        start,
        start + parse_seconds(supervision["duration"], "duration"),
        columns={"gender": gender} if gender else {},
        origin=origin,
    )
