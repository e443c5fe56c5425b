"""The reader for Kaldi data directories, which CosyVoice trains from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tts_audit import InputError, Listing, Record, Seconds
from tts_audit_corpora.readers.files import AudioFinder, list_directory
from tts_audit_corpora.readers.layout import (
    InvalidRowError,
    Layout,
    add_note,
    iter_lines,
    normalize_text,
    parse_seconds,
)
from tts_audit_corpora.readers.links import find_links, has_replaced_links, select_link_columns

STANDARD_TABLES = ("wav.scp", "text", "utt2spk", "segments", "spk2gender")
TABLE_NAME = re.compile(r"[^.]+(\.(scp|txt))?|text\..+")

Entries = dict[str, tuple[str, str]]
"""By key: the line's origin, and the rest of the line."""


class Kaldi(Layout):
    """A Kaldi directory: `wav.scp`, `text`, `utt2spk`, optionally `segments` and `spk2gender`."""

    name = "kaldi"

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return 40 * (path.name == "wav.scp" or (path / "wav.scp").is_file())

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        directory = self.root_directory
        files = _read_table(directory / "wav.scp", listing)
        texts = _read_table(directory / "text", listing)
        speakers = _read_optional_table(directory / "utt2spk", listing)
        genders = _read_optional_table(directory / "spk2gender", listing)
        segments = _read_optional_table(directory / "segments", listing)
        extra_tables = _read_extra_tables(directory)
        originals = extra_tables.pop("utt2uniq", {})
        has_speakers = (directory / "utt2spk").exists()
        if len(speakers) > 1 and all(key == value for key, (_, value) in speakers.items()):
            listing.notes.append("utt2spk makes each clip its own speaker, so speakers are unknown")
            speakers = {}
            has_speakers = False
        # Paths are relative to the recipe's working directory, usually two levels up.
        finder = AudioFinder([directory, *directory.parents[:3]])
        used_recordings = set()
        for key, (origin, value) in (segments or files).items():
            try:
                recording, start, end = _parse_segment(value) if segments else (key, 0, None)
                if recording not in files:
                    raise InvalidRowError("its recording is not in wav.scp")
                used_recordings.add(recording)
                file = finder.find(_validate_audio_path(files[recording][1]), origin)
                if key not in texts:
                    raise InvalidRowError("it has no line in the file `text`")
                if key not in speakers and has_speakers:
                    raise InvalidRowError("it has no line in utt2spk")
            except InvalidRowError as error:
                listing.problems.append(f"{origin}: {error}")
                continue
            speaker = normalize_text(speakers[key][1]) if key in speakers else ""
            columns = {"gender": genders[speaker][1].lower()} if speaker in genders else {}
            text = normalize_text(texts[key][1])
            cells = {name: table[key][1] for name, table in extra_tables.items() if key in table}
            yield Record(
                key,
                file,
                text,
                speaker or None,
                start,
                end,
                columns=columns,
                origin=origin,
                original_id=normalize_text(originals[key][1]) if key in originals else None,
                links=find_links(cells, origin, finder),
            )
        source = "segments" if segments else "wav.scp"
        for key, (origin, _) in texts.items():
            if key not in (segments or files):
                listing.problems.append(f"{origin}: it has no line in {source}")
        if segments:
            unused = [origin for key, (origin, _) in files.items() if key not in used_recordings]
            add_note(listing, "Left out, as recordings with no segment", unused)
        finder.add_notes(listing)

    def write(self, records: Sequence[Record], stem: Path) -> Path:
        """Write each table to the directory `stem`, with only the lines for `records`.

        Audio paths are made absolute, since a recipe may run anywhere.
        """
        directory = self.root_directory
        tables = {
            name: _read_table(directory / name, Listing())
            for name in STANDARD_TABLES
            if (directory / name).exists()
        }
        tables |= _read_extra_tables(directory)
        values = {name: {k: v for k, (_, v) in table.items()} for name, table in tables.items()}
        segments = values.get("segments", {})
        speakers = values.get("utt2spk", {})
        audio_paths = {segments.get(r.id, r.id).split()[0]: str(r.source) for r in records}
        clip_ids = dict.fromkeys(record.id for record in records)
        clips_by_speaker = defaultdict(list)
        for clip_id in filter(speakers.__contains__, clip_ids):
            clips_by_speaker[speakers[clip_id]].append(clip_id)

        all_keys = {*values["text"], *values["wav.scp"], *speakers.values()}
        output = {}
        for name, table in values.items():
            is_by_speaker = name.startswith("spk2") or table.keys() <= {*speakers.values()}
            kept_keys = {*clips_by_speaker} if is_by_speaker else {*clip_ids, *audio_paths}
            if not all_keys.isdisjoint(table):
                output[name] = {key: value for key, value in table.items() if key in kept_keys}
        output["wav.scp"] = audio_paths
        if speakers:
            output["spk2utt"] = {name: " ".join(ids) for name, ids in clips_by_speaker.items()}
        clip_table = tables.get("segments") or tables["wav.scp"]
        id_by_origin = {origin: key for key, (origin, _) in clip_table.items()}
        for record in filter(has_replaced_links, records):
            donor_id = id_by_origin[record.links[0].origin]
            for name in select_link_columns(output, record.links):
                output[name][record.id] = values[name].get(donor_id, "")

        stem.mkdir()
        for name, table in output.items():
            (stem / name).write_text("".join(f"{k} {v}\n" for k, v in table.items()), "utf-8")
        return stem


def _read_extra_tables(directory: Path) -> dict[str, Entries]:
    """Return the text tables in `directory` other than `STANDARD_TABLES` and `spk2utt`."""
    tables = {}
    for name in list_directory(directory):
        is_extra = TABLE_NAME.fullmatch(name) and name not in (*STANDARD_TABLES, "spk2utt")
        if is_extra and (directory / name).is_file():
            with suppress(InputError):  # It is not text, and `holdout` names it as not split.
                tables[name] = _read_table(directory / name, Listing())
    return tables


def _read_optional_table(file: Path, listing: Listing) -> Entries:
    """Return the entries of the table `file`, or none if it does not exist."""
    return _read_table(file, listing) if file.exists() else {}


def _read_table(file: Path, listing: Listing) -> Entries:
    """Return the entries of the table `file`, and report duplicate keys in `listing`."""
    entries: Entries = {}
    duplicate_origins = []
    for origin, line in iter_lines(file):
        key, *rest = line.split(maxsplit=1)
        key, value = normalize_text(key), "".join(rest).strip()
        if key not in entries:
            entries[key] = origin, value
        elif entries[key][1] == value:
            duplicate_origins.append(origin)
        else:
            listing.problems.append(f"{origin}: it repeats the id of {entries[key][0]}")
    add_note(listing, "Repeated rows count as one recording", duplicate_origins)
    return entries


def _validate_audio_path(value: str) -> str:
    """Return the `wav.scp` entry `value`. Raise if it is a command or an archive offset."""
    if value.endswith("|"):
        raise InvalidRowError(
            "its audio is a command, which is never run; list the file that it would read"
        )
    if re.search(r"\.ark:\d+$", value):
        raise InvalidRowError("its audio is inside an archive; extract it and list the file")
    return value


def _parse_segment(value: str) -> tuple[str, Seconds, Seconds | None]:
    """Return the recording id, start and end in the `segments` entry `value`. -1 means no end."""
    if len(fields := value.split()) != 3:
        raise InvalidRowError("it must have an id, a recording, a start and an end")
    start = parse_seconds(fields[1], "start")
    end = None if re.fullmatch(r"-1(\.0*)?", fields[2]) else parse_seconds(fields[2], "end")
    if end is not None and end <= start:
        raise InvalidRowError("its end must come after its start")
    return normalize_text(fields[0]), start, end
