"""Readers for the training lists of F5-TTS, XTTS, LJSpeech and NeMo."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tts_audit import Listing, Record
from tts_audit_corpora.readers.files import AudioFinder
from tts_audit_corpora.readers.layout import InvalidRowError, parse_seconds
from tts_audit_corpora.readers.manifest import Manifest


class F5(Manifest):
    """F5-TTS's list: `audio_file|text`."""

    name = "f5"
    signature = rb"audio_file *\| *text *[\r\n]"
    default_names = ("metadata.csv",)


class XTTS(Manifest):
    """XTTS's list: `audio_file|text|speaker_name`. In a directory, the training list is read."""

    name = "xtts"
    signature = rb"audio_file.*speaker_name|speaker_name.*audio_file"
    default_names = ("metadata_train.csv", "metadata.csv")

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        records = list(super().iter_records(listing))
        if {record.speaker for record in records} == {"coqui"}:
            listing.notes.append(
                "Every speaker is 'coqui', XTTS's default, so speakers are unknown"
            )
            records = [replace(record, speaker=None) for record in records]
        return iter(records)


class LJSpeech(Manifest):
    """Lists with no header: `id|text|normalized text`, `name|text` or `id|speaker|text`."""

    name = "ljspeech"
    signature = rb"\A(?![^\r\n]*\b(?:text|transcript|sentence)\b *(?:[|\r\n]))[^|\r\n,{]+\|"
    default_names = ("metadata.csv",)

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        for record in super().iter_records(listing):
            is_original_corpus = not record.speaker and re.fullmatch(r"LJ\d{3}-\d{4}", record.id)
            yield replace(record, speaker=self.speaker or "LJ") if is_original_corpus else record


class NeMo(Manifest):
    """NeMo's JSON Lines: `audio_filepath`, `text`, and `offset` and `duration` for a segment."""

    name = "nemo"
    signature = rb'"audio_file(?:path|name)" *:'
    default_names = ("manifest.json", "manifest.jsonl")

    def parse_record(
        self, row: dict[str, Any], origin: str, finder: AudioFinder, listing: Listing
    ) -> Record:
        offset = row.pop("offset", None)
        duration = row.pop("duration", None)
        record = super().parse_record(row, origin, finder, listing)
        if offset is None:
            return record
        start = parse_seconds(offset, "offset")
        if duration is None:
            raise InvalidRowError("it has an offset but no duration")
        # NeMo reads to the end of the file when the duration is 0.
        length = parse_seconds(duration, "duration")
        end = start + length if length else None
        record_id = f"{record.id}@{start:.3f}" if start and not row.get("id") else record.id
        return replace(record, id=record_id, start=start, end=end)
