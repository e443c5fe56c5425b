"""The reader for VCTK 0.92 and 0.80."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tts_audit import Listing, Record
from tts_audit_corpora.readers.files import (
    is_audio,
    list_directory,
    strip_audio_extension,
    walk_directory,
)
from tts_audit_corpora.readers.layout import Layout, add_note, iter_lines, read_transcript

AUDIO_DIRECTORIES = ("wav48_silence_trimmed", "wav48")


class VCTK(Layout):
    """VCTK 0.92 or 0.80, as downloaded."""

    name = "vctk"
    microphone: Literal["mic1", "mic2"] = "mic1"
    """The microphone whose recording of each utterance is used. Release 0.80 has only `mic1`."""

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return 40 * bool(_find_audio_directory(path))

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        if not (audio_directory := _find_audio_directory(self.path)):
            return
        transcript_files = {
            name.removesuffix(".txt"): (directory, name)
            for directory, names in walk_directory(audio_directory.parent / "txt", listing)
            for name in names
            if name.endswith(".txt")
        }
        speaker_info = _read_speaker_info(audio_directory.parent / "speaker-info.txt")
        merged, other_microphone, untranscribed = [], [], []
        for directory, names in walk_directory(audio_directory, listing):
            for utterance_id, copies in _group_by_utterance(names).items():
                if utterance_id not in transcript_files:
                    untranscribed.append(utterance_id)
                    continue
                name = next((copy for copy in copies if self.microphone in copy), copies[0])
                if len(copies) > 1:
                    merged.append(utterance_id)
                elif "_mic" in name and self.microphone not in name:
                    other_microphone.append(utterance_id)
                speaker = utterance_id.partition("_")[0]
                directory_and_name = transcript_files.pop(utterance_id)
                text = read_transcript(Path(*directory_and_name), listing)
                if text is None:
                    continue
                columns = speaker_info.get(speaker.removeprefix("p"), {})
                yield Record(
                    utterance_id, directory / name, text, speaker, columns=columns, origin=name
                )
        add_note(listing, f"Each utterance is read once, from {self.microphone}", merged)
        add_note(
            listing,
            f"The other microphone is used, as {self.microphone} is absent",
            other_microphone,
        )
        add_note(listing, "Left out, as recordings with no transcript", untranscribed)
        add_note(listing, "Left out, as transcripts with no recording", transcript_files)


def _find_audio_directory(path: Path) -> Path | None:
    """Return the audio directory of the corpus at `path` or in a `VCTK*` subdirectory, or None."""
    roots = [
        path,
        *(path / name for name in list_directory(path) if name.upper().startswith("VCTK")),
    ]
    directories = (
        root / name for root in roots if (root / "txt").is_dir() for name in AUDIO_DIRECTORIES
    )
    return next((directory for directory in directories if directory.is_dir()), None)


def _group_by_utterance(names: list[str]) -> dict[str, list[str]]:
    """Return the audio files among `names` by utterance id, one for each microphone."""
    files_by_utterance: dict[str, list[str]] = {}
    for name in filter(is_audio, names):
        utterance_id = re.sub("_mic[12]$", "", strip_audio_extension(name))
        files_by_utterance.setdefault(utterance_id, []).append(name)
    return files_by_utterance


def _read_speaker_info(file: Path) -> dict[str, dict[str, str]]:
    """Return the age, gender and accent in `file`, by speaker id without the prefix "p".

    Only the first four fields contain no spaces. Release 0.80 omits the prefix.
    """
    rows = [line.split() for _, line in iter_lines(file)] if file.is_file() else []
    return {
        row[0].removeprefix("p"): {"age": row[1], "gender": row[2].lower(), "accent": row[3]}
        for row in rows
        if len(row) >= 4
    }
