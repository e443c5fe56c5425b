"""The readers for LibriSpeech, LibriTTS and LibriTTS-R, in `reader/chapter` directories."""

import re
from collections.abc import Iterator
from pathlib import Path

from tts_audit import Listing, Record
from tts_audit_corpora.readers.cells import unquote_cell
from tts_audit_corpora.readers.files import (
    contains_file,
    is_audio,
    strip_audio_extension,
    walk_directory,
)
from tts_audit_corpora.readers.layout import (
    Layout,
    add_note,
    iter_lines,
    normalize_text,
    read_transcript,
)

TranscriptLine = tuple[str, str, str]
"""A transcript's origin, clip id and text."""


class LibriSpeech(Layout):
    """LibriSpeech, or any subset, reader or chapter of it."""

    name = "librispeech"

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return 40 * contains_file(path, r"(?i)\w+-\w+\.trans\.txt")

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        genders = _read_genders(self.path)
        untranscribed: list[str] = []
        without_audio = []
        for directory, names in walk_directory(self.path, listing):
            audio_by_id = {strip_audio_extension(name): name for name in names if is_audio(name)}
            listed_ids = set()
            for origin, name, text in self.iter_chapter_lines(directory, names, listing):
                if not re.fullmatch(r"\w+[-_][\w-]+", name):
                    listing.problems.append(f"{origin}: it does not begin with a clip's id")
                elif name not in audio_by_id and self.allows_missing_audio:
                    without_audio.append(origin)
                else:
                    listed_ids.add(name)
                    speaker = re.split("[-_]", name)[0]
                    file = directory / audio_by_id.get(name, f"{name}.flac")
                    columns = {"gender": genders[speaker]} if speaker in genders else {}
                    yield Record(
                        name, file, normalize_text(text), speaker, columns=columns, origin=origin
                    )
            untranscribed += [audio_by_id[name] for name in audio_by_id if name not in listed_ids]
        add_note(listing, "Left out, as recordings with no transcript", untranscribed)
        add_note(listing, "Left out, as transcripts with no recording", without_audio)

    @property
    def allows_missing_audio(self) -> bool:
        """Return whether the official release has transcripts without audio."""
        return False

    def iter_chapter_lines(
        self, directory: Path, names: list[str], listing: Listing
    ) -> Iterator[TranscriptLine]:
        """Yield the transcripts in the chapter `directory`, whose file names are `names`."""
        for file in (directory / name for name in names if name.lower().endswith(".trans.txt")):
            for origin, line in iter_lines(file):
                name, _, text = normalize_text(line).partition(" ")
                yield origin, name, text


class LibriTTS(LibriSpeech):
    """LibriTTS or LibriTTS-R, or any part of them, with the normalized transcripts."""

    name = "libritts"

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return 40 * contains_file(path, r"(?i)\w+_\w+\.trans\.tsv|\d+(_\d+){3}\.normalized\.txt")

    @property
    def allows_missing_audio(self) -> bool:
        return True

    def iter_chapter_lines(
        self, directory: Path, names: list[str], listing: Listing
    ) -> Iterator[TranscriptLine]:
        listed_ids = set()
        for file in (directory / name for name in names if name.lower().endswith(".trans.tsv")):
            for origin, line in iter_lines(file):
                if len(cells := line.split("\t")) >= 3 and not "".join(cells[3:]).strip():
                    listed_ids.add(cells[0].strip())
                    yield origin, cells[0].strip(), unquote_cell(cells[2], quoting=False)
                else:
                    listing.problems.append(
                        f"{origin}: it must have an id and two texts, between tabs"
                    )
        for name in names:
            clip_id = name.removesuffix(".normalized.txt")
            if clip_id == name or clip_id in listed_ids:
                continue
            text = read_transcript(directory / name, listing)
            if text is not None:
                yield name, clip_id, text


def _read_genders(path: Path) -> dict[str, str]:
    """Return the gender by speaker, from `SPEAKERS.TXT` in the corpus root near `path`."""
    directories = [path, *path.glob("Libri*/"), *path.parents[:3]]
    tables = (
        directory / name for directory in directories for name in ("SPEAKERS.TXT", "SPEAKERS.txt")
    )
    if not (table := next(filter(Path.is_file, tables), None)):
        return {}
    rows = (re.match(r" *(\d+) *\| *([FM]) *\|", line) for _, line in iter_lines(table))
    return {row[1]: row[2].lower() for row in rows if row}
