"""Splits a training list at random before training, and writes the two lists."""

import json
import secrets
import shutil
import time
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import Any

from tts_audit import Corpus, InputError, group_errors
from tts_audit.data import scan_corpus
from tts_audit.decision import Limit
from tts_audit.runtime import Store
from tts_audit_corpora.holdout.record import LIST_NAMES, RECORD_FILE, hash_clips
from tts_audit_corpora.holdout.split import MIN_UNIT_COUNT, sample_holdout
from tts_audit_corpora.holdout.units import assign_rows, describe_unsplit_files, find_units


def write_holdout(
    corpus: Corpus,
    output: Path,
    gate: Limit,
    seed: int | None,
    unit_count: int | None,
    speaker_count: int | None,
) -> tuple[dict[str, Any], list[str]]:
    """Write the two lists and holdout.json into `output`. Return that record, and notes."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(
            f"--output: {output} holds other files; choose a new or empty directory",
            "output_not_empty",
        )
    store = Store(output, writable=False)
    scan = scan_corpus(corpus, "en", store, "the list")
    if problems := [*scan.problems, *scan.id_conflicts]:
        raise InputError(group_errors(problems), "invalid_data")
    units = find_units(scan, MIN_UNIT_COUNT, store)
    seed = secrets.randbelow(2**31) if seed is None else seed
    # Ordered by content, so that a seed gives the same split whatever the order of the rows.
    drawable = sorted(units.drawable, key=lambda unit: unit[0].stats.digest)
    speakers = [unit[0].record.speaker for unit in drawable]
    split = sample_holdout(speakers, gate, seed, unit_count, speaker_count)
    assignment = assign_rows(units, compress(drawable, split.is_held_out))
    split_record: dict[str, Any] = {
        "seed": seed,
        "drawn": time.time(),
        "whole_speakers": split.whole_speaker_count,
        "gate": split.gate and asdict(split.gate),
    }
    output.mkdir(parents=True, exist_ok=True)
    try:
        for group, name in LIST_NAMES.items():
            rows = assignment.rows[group]
            clips = {row.clip for row in rows}
            path = corpus.write([row.record for row in rows], output / name)
            split_record[group] = {
                "list": path.name,
                "clips": len(clips),
                "hash": hash_clips(clips),
            }
        (output / RECORD_FILE).write_text(json.dumps(split_record, indent=1))
    except BaseException:
        shutil.rmtree(output)
        raise
    training_list = output / split_record["members"]["list"]
    unsplit = describe_unsplit_files(getattr(corpus, "path", None), training_list)
    return split_record, [*scan.notes, *assignment.notes, *unsplit]
