"""Decodes every record of a corpus, and lists all errors before any model loads."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tts_audit.api.clips import AudioStats, Clip
from tts_audit.api.errors import InputError
from tts_audit.api.inputs import Corpus, Transcriber
from tts_audit.api.records import Record
from tts_audit.data.audio_scan import MIN_RECORDS_FOR_PROCESS_POOL, iter_audio_stats
from tts_audit.data.speaker_sampling import SpeakerSampler
from tts_audit.data.transcripts import get_transcripts
from tts_audit.runtime.progress import progress_bar
from tts_audit.runtime.store import Store

COUNTRY_CODES = {"jp": "ja", "kr": "ko", "sp": "es", "cn": "zh"}
"""The language codes for the country codes that MeloTTS and Bert-VITS2 use."""


class ListedRow(NamedTuple):
    """A record as the corpus lists it, and its clip, which repeated rows share."""

    record: Record
    clip: Clip


@dataclass
class CorpusScan:
    """The valid clips of a corpus, with its errors and notes."""

    clips: list[Clip] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rows: list[ListedRow] = field(default_factory=list)
    id_conflicts: list[str] = field(default_factory=list)
    """Different clips that were listed with one id. They are in `clips`, with distinct ids."""


def scan_corpus(
    corpus: Corpus, language: str, store: Store, title: str, sampler: SpeakerSampler | None = None
) -> CorpusScan:
    """Return the clips and errors of `corpus`, with the audio statistics cached in `store`.

    `language` is the default language, and `title` labels the progress bar. `sampler` limits the
    speakers that are read.
    """
    try:
        listing = sampler.read(corpus) if sampler else corpus.read()
    except InputError as error:
        return CorpusScan(problems=error.problems)
    scan = CorpusScan([], list(listing.problems), list(listing.notes))
    valid_rows = []
    if len(listing.records) >= MIN_RECORDS_FOR_PROCESS_POOL:
        store.enable_writes()
    with (
        closing(iter_audio_stats(listing.records, store)) as all_stats,
        progress_bar(f"Reading {title}", len(listing.records)) as advance,
    ):
        for record, stats in zip(listing.records, all_stats, strict=True):
            errors = [stats] if isinstance(stats, str) else []
            if record.text is not None and not record.text.strip():
                errors.append("the transcript is empty; write it or remove the row")
            if errors:
                scan.problems.append(f"{record.origin or record.id}: {'; '.join(errors)}")
            elif isinstance(stats, AudioStats):
                valid_rows.append((record, stats))
            advance(1)
    _add_clips(scan, valid_rows, language)
    return scan


def _add_clips(scan: CorpusScan, rows: Sequence[tuple[Record, AudioStats]], language: str) -> None:
    """Add `rows` to `scan`, with one clip for identical rows and a distinct id for each clip."""
    clips: dict[tuple, Clip] = {}
    first_by_id: dict[str, Clip] = {}
    used_ids = {record.id for record, _ in rows}
    repeats = []
    for index, (record, stats) in enumerate(rows, 1):
        key = record.id, stats.digest, record.text, record.speaker
        if key in clips:
            repeats.append(f"{record.origin or record.id} repeats {clips[key].location}")
        else:
            clip_id = record.id
            while record.id in first_by_id and clip_id in used_ids:
                clip_id += f"#{index}"
            used_ids.add(clip_id)
            clip = Clip(
                replace(record, id=clip_id, language=_resolve_language(record, language)), stats
            )
            first = first_by_id.setdefault(record.id, clips.setdefault(key, clip))
            if first.stats.digest != stats.digest:
                scan.id_conflicts.append(
                    f"{clip.location}: the id {record.id!r} is used more than once, for different "
                    "audio; rename one"
                )
        scan.rows.append(ListedRow(record, clips[key]))
    scan.clips += clips.values()
    if repeats:
        scan.notes.append(
            f"Repeated rows count as one recording: {repeats[0]} ({len(repeats):,} in all)"
        )


def _resolve_language(record: Record, default: str) -> str:
    """Return the language code in the `language` column of `record`, or else `default`."""
    code = re.split("[-_]", record.columns.get("language", "").lower())[0]
    overrides_default = re.fullmatch("[a-z]{2}|yue", code) and code != default.partition("-")[0]
    return COUNTRY_CODES.get(code, code) if overrides_default else default


def transcribe_clips(clips: Sequence[Clip], transcriber: Transcriber, store: Store) -> list[Clip]:
    """Return `clips`, with a transcript from `transcriber` for each that has none.

    A transcript can be empty. `store` caches them.
    """
    untranscribed = {
        clip.key: (clip.record.audio, clip.record.language)
        for clip in clips
        if clip.record.text is None
    }
    transcripts = get_transcripts(transcriber, untranscribed, store) if untranscribed else {}
    return [
        replace(clip, record=replace(clip.record, text=transcripts[clip.key]))
        if clip.key in transcripts
        else clip
        for clip in clips
    ]
