"""Prints the records of a corpus."""

import json
import sys
from pathlib import Path

import click

from tts_audit import InputError, create, group_errors
from tts_audit.cli import print_line, print_table
from tts_audit.data import SpeakerSampler, scan_corpus
from tts_audit.results import assign_aliases, pluralize
from tts_audit.runtime import Store, format_duration, show_progress


def print_corpus(path: Path, layout: str | None, language: str, as_json: bool) -> None:
    """Print the records at `path` as a table or as JSON. Raise `InputError` for bad rows."""
    reader = create("corpus", {"path": path, "format": layout})
    store = Store(path, writable=False)
    with show_progress(sys.stderr.isatty()):
        scan = scan_corpus(reader, language, store, "the corpus", SpeakerSampler(None))
    if durations := [clip.stats.seconds for clip in scan.clips if clip.record.text is None]:
        scan.notes.append(
            f"A run would transcribe {pluralize(len(durations), 'clip')} with no text "
            f"({format_duration(sum(durations))}), with a speech recognizer that it downloads."
        )
    for note in scan.notes:
        print_line(note, "yellow", error=True)
    errors = group_errors([*scan.problems, *scan.id_conflicts])
    if errors or not scan.clips:
        raise InputError(errors or f"{path} holds no records. Check its layout.", "invalid_data")

    rows = [
        {
            "id": clip.record.id,
            "speaker": clip.record.speaker,
            "text": clip.record.text,
            "language": clip.record.language,
            "seconds": round(clip.stats.seconds, 3),
        }
        for clip in scan.clips
    ]
    if as_json:
        aliases = assign_aliases(scan.clips)
        for row, clip in zip(rows, scan.clips, strict=True):
            if alias := aliases.get(clip.record.id):
                row["alias"] = alias
        click.echo(json.dumps(rows, indent=1))
        return
    headings = ["Id", "Speaker", "Text", "Language", "Seconds"]
    print_table(headings, ([value or "" for value in row.values()] for row in rows))
    speakers = pluralize(len({row["speaker"] for row in rows} - {None}), "named speaker")
    print_line(f"{pluralize(len(rows), 'record')} of {speakers}, read as {reader.name}.")
