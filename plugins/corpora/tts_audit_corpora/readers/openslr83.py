"""The reader for OpenSLR 83, a corpus of British and Irish dialects."""

import re
from collections.abc import Iterator
from pathlib import Path

from tts_audit import Listing, Record
from tts_audit_corpora.readers.files import (
    contains_file,
    is_audio,
    strip_audio_extension,
    walk_directory,
)
from tts_audit_corpora.readers.layout import Layout, add_note, normalize_text
from tts_audit_corpora.readers.tables import Table

INDEX_NAME = r"(?i)line_index.*\.csv"
TABLE = Table(["audio"], ["text"], columns=["prompt", "audio", "text"])
CLIP_ID = re.compile(r"(?P<speaker>(?P<dialect>[a-z]{2})(?P<gender>[fm])_\d+)_\d+")
DIALECTS = {
    name[:2]: name for name in ("irish", "midlands", "northern", "scottish", "southern", "welsh")
}


class OpenSLR83(Layout):
    """The extracted OpenSLR 83 archives. A speaker id is a dialect, a gender and a number."""

    name = "openslr83"

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return 40 * bool(re.fullmatch(INDEX_NAME, path.name) or contains_file(path, INDEX_NAME))

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        root = self.root_directory
        files = [
            directory / name for directory, names in walk_directory(root, listing) for name in names
        ]
        audio_by_id = {
            strip_audio_extension(file.name): file for file in files if is_audio(file.name)
        }
        indexes = [file for file in files if re.fullmatch(INDEX_NAME, file.name)]
        text_by_id: dict[str, str] = {}
        merged, without_audio = [], []
        for index in indexes if self.path.is_dir() else [self.path]:
            prefix = index.relative_to(root).as_posix().removesuffix(index.name)
            for line, row in TABLE.iter_rows(index, listing):
                origin = prefix + line
                name = strip_audio_extension(normalize_text(str(row.get("audio", ""))))
                text = normalize_text(str(row.get("text", "")))
                if not (clip := CLIP_ID.fullmatch(name)):
                    listing.problems.append(
                        f"{origin}: it names no clip such as sof_06136_01210700905"
                    )
                elif re.fullmatch(r"[A-Z]{2}\d+", text):
                    listing.problems.append(f"{origin}: its columns must be prompt, clip and text")
                elif text_by_id.get(name) == text:
                    merged.append(origin)
                elif name not in audio_by_id and index.stem.endswith("_all"):
                    without_audio.append(origin)
                else:
                    text_by_id[name] = text
                    dialect = DIALECTS.get(clip["dialect"], clip["dialect"])
                    columns = {"dialect": dialect, "gender": clip["gender"]}
                    file = audio_by_id.get(name, index.with_name(f"{name}.wav"))
                    yield Record(name, file, text, clip["speaker"], columns=columns, origin=origin)
        add_note(listing, "Merged with an earlier row for the same clip", merged)
        add_note(
            listing, "Left out, as rows of line_index_all.csv with no audio here", without_audio
        )
        add_note(
            listing,
            "Left out, as recordings in no index. Archives unpacked into one directory overwrite "
            "each other's index, so add line_index_all.csv",
            [name for name in audio_by_id if name not in text_by_id],
        )
