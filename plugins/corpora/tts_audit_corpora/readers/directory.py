"""The reader for a directory of recordings that has no list."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from tts_audit import Listing, Record, Seconds
from tts_audit_corpora.readers.columns import SPEAKER_COLUMNS, TEXT_COLUMNS
from tts_audit_corpora.readers.files import is_audio, strip_audio_extension, walk_directory
from tts_audit_corpora.readers.json_rows import iter_json_rows
from tts_audit_corpora.readers.layout import Layout, add_note, normalize_text, read_transcript
from tts_audit_corpora.readers.silence_splitting import (
    FRAME_SECONDS,
    compute_frame_power,
    find_clip_intervals,
)

SIDECAR_SUFFIXES = (".normalized.txt", ".txt", ".lab", ".json")
"""Of transcript files next to a recording, in order of precedence."""


class Directory(Layout):
    """Recordings with no list. Those with no transcript file are split and transcribed."""

    name = "folder"
    speaker_folders: bool = False
    """Whether each top-level subdirectory contains one speaker, and has that speaker's name."""
    longest: Seconds = Field(10, ge=3, le=30)
    """The maximum duration, in seconds, of a clip cut from a recording with no transcript."""

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return int(path.is_dir() or is_audio(path.name))

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        split_descriptions = []
        has_speakers = bool(self.speaker)
        for record in self._iter_recordings(listing):
            has_speakers |= bool(record.speaker)
            if record.text is None and (result := self._split_recording(record)):
                clips, duration = result
                kept_duration = sum(end - start for start, end in clips)
                split_descriptions.append(
                    f"{record.origin} ({len(clips)} clips, {kept_duration:.0f} of {duration:.0f} s)"
                )
                for start, end in clips:
                    clip_id = f"{record.id}@{start:.2f}"
                    origin = f"{record.origin}, at {start:.1f} s"
                    yield replace(record, id=clip_id, start=start, end=end, origin=origin)
            else:
                yield record
        add_note(listing, "Split at pauses, without the long silences", split_descriptions)
        if not has_speakers:
            listing.notes.append(
                "Speakers are unknown. For one speaker, give `{path: DIRECTORY, speaker: NAME}`. "
                "If each subdirectory is one speaker, set `speaker_folders: true` there."
            )

    def _iter_recordings(self, listing: Listing) -> Iterator[Record]:
        """Yield a record for each whole audio file, with the metadata of its sidecar files."""
        root = self.root_directory
        tree: Iterable[tuple[Path, list[str]]]
        if self.path.is_dir():
            tree = walk_directory(root, listing)
        else:
            tree = [(root, _list_with_sidecars(self.path))]
        skipped = []
        for directory, names in tree:
            relative_parts = directory.relative_to(root).parts
            prefix = "".join(f"{part}/" for part in relative_parts)
            name_by_lowercase = {name.lower(): name for name in names}
            stem_counts = Counter(strip_audio_extension(name) for name in names if is_audio(name))
            used_sidecars = set()
            for name in filter(is_audio, names):
                stem = strip_audio_extension(name)
                sidecars = _find_sidecars(name, name_by_lowercase)
                used_sidecars.update(sidecars)
                metadata: dict[str, str] = {}
                for sidecar in reversed(sidecars):
                    metadata |= _read_sidecar(directory / sidecar, listing)
                if self.speaker_folders and relative_parts:
                    metadata["speaker"] = _decode_file_name(relative_parts[0])
                text = metadata.pop("text", None)
                speaker = metadata.pop("speaker", None) or None
                record_id = _decode_file_name(prefix + (stem if stem_counts[stem] == 1 else name))
                origin = _decode_file_name(prefix + name)
                yield Record(
                    record_id, directory / name, text, speaker, columns=metadata, origin=origin
                )
            for name in names:
                if not is_audio(name) and name not in used_sidecars:
                    skipped.append(_decode_file_name(prefix + name))
        add_note(
            listing, "Left out, as files not named like audio (give a list's own path)", skipped
        )

    def _split_recording(
        self, record: Record
    ) -> tuple[list[tuple[Seconds, Seconds]], Seconds] | None:
        """Return the clip intervals and the total duration of `record`, or None to keep it whole.

        A short, silent or unreadable recording is kept whole, and the core validates it.
        """
        try:
            power = compute_frame_power(Path(str(record.source)))
        except (OSError, ValueError):
            return None
        duration = len(power) * FRAME_SECONDS
        if duration <= self.longest:
            return None
        clips = find_clip_intervals(power, self.longest)
        return (clips, duration) if clips else None


def _find_sidecars(audio_name: str, name_by_lowercase: dict[str, str]) -> list[str]:
    """Return the sidecars of `audio_name` among `name_by_lowercase`, in order of precedence."""
    bases = (audio_name, strip_audio_extension(audio_name))
    candidates = [f"{base}{suffix}".lower() for suffix in SIDECAR_SUFFIXES for base in bases]
    return [name_by_lowercase[name] for name in candidates if name in name_by_lowercase]


def _list_with_sidecars(file: Path) -> list[str]:
    """Return the names of `file` and of its existing sidecar files."""
    return [path.name for path in (file, *map(file.with_suffix, SIDECAR_SUFFIXES)) if path.exists()]


def _read_sidecar(file: Path, listing: Listing) -> dict[str, str]:
    """Return the text, speaker and language in the sidecar `file`, as far as it has them."""
    text = read_transcript(file, listing)
    if text is None:
        return {}
    if file.suffix.lower() == ".lab" and re.match(r"([\d.]+ ){2}\S+ [\d.]+ ", text):
        return {}  # It contains phoneme timings, not a transcript.
    if file.suffix.lower() != ".json":
        return {"text": text}
    row = next((row for _, row in iter_json_rows(file, text, listing)), {})
    columns_by_role = {"text": TEXT_COLUMNS, "speaker": SPEAKER_COLUMNS, "language": ["language"]}
    metadata = {}
    for role, names in columns_by_role.items():
        values = [row[name] for name in names if isinstance(row.get(name), str)]
        if values:
            metadata[role] = normalize_text(values[0])
    return metadata


def _decode_file_name(name: str) -> str:
    """Return `name` in NFC, with bytes that are not valid UTF-8 escaped."""
    return unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()
