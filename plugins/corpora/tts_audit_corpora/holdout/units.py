"""Groups a list into the units that `holdout` draws, and assigns its rows to the two lists."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

from tts_audit import Clip, InputError
from tts_audit.data import CorpusScan, ListedRow, shuffle_by_hash
from tts_audit.runtime import Store
from tts_audit_corpora.related.links import LinkedClips, resolve_links
from tts_audit_corpora.related.relations import build_units, find_list_relations

Unit = list[Clip]


@dataclass(frozen=True)
class UnitList:
    """A list's rows, grouped so that related clips are in one unit."""

    rows: Sequence[ListedRow]
    unit_by_clip: dict[Clip, Unit]
    links: dict[ListedRow, LinkedClips]
    drawable: list[Unit]
    """The units that may be drawn."""
    pinned: list[Unit]
    """The units that are not drawn, since other rows name them."""


@dataclass(frozen=True)
class Assignment:
    rows: dict[str, list[ListedRow]]
    """The rows to write for "members" and for "nonmembers", repeats included."""
    notes: list[str]


def find_units(scan: CorpusScan, min_unit_count: int, store: Store) -> UnitList:
    """Return the units of the list that `scan` holds.

    Units that other rows name are pinned to training if they are few and `min_unit_count` remain.
    Pinned units are not a random sample. Up to the square root of the number of units, they shift
    the AUC by less than its standard error.
    """
    relations = find_list_relations(scan.clips, store)
    units = [shuffle_by_hash(unit) for unit in build_units(scan.clips, relations)]
    unit_by_clip = {clip: unit for unit in units for clip in unit}
    links = resolve_links(scan.rows, scan.clips, store)
    named, columns = set(), set()
    for row, linked in links.items():
        for link, clips in linked.items():
            named_units = {unit_by_clip[clip][0] for clip in clips}
            if other_units := named_units - {unit_by_clip[row.clip][0]}:
                named |= other_units
                columns.add(link.column)
    # A column that names only each row's own clip must not be copied to another row.
    links = {
        row: {link: clips for link, clips in linked.items() if link.column in columns}
        for row, linked in links.items()
    }
    if len(named) > min(math.sqrt(len(units)), len(units) - min_unit_count):
        named = set()
    drawable = [unit for unit in units if unit[0] not in named]
    pinned = [unit for unit in units if unit[0] in named]
    return UnitList(scan.rows, unit_by_clip, links, drawable, pinned)


def assign_rows(units: UnitList, drawn: Iterable[Unit]) -> Assignment:
    """Return the rows of both lists, so that no training row names a clip of `drawn`.

    A training row that would name one gets the links of another row of its speaker. Where there is
    no such row, the clip stays in training.
    """
    held_out = {clip for unit in drawn for clip in unit}
    held_out |= _release_pinned_clips(units, held_out)
    kept = {clip for unit in units.pinned for clip in unit} - held_out
    while True:
        replacements, blocking = _replace_links(units, held_out)
        if not blocking:
            break
        returned = {clip for named in blocking for clip in units.unit_by_clip[named]}
        held_out -= returned
        kept |= returned

    rows = {
        "members": [replacements.get(row, row) for row in units.rows if row.clip not in held_out],
        "nonmembers": [row for row in units.rows if row.clip in held_out],
    }
    if not held_out:
        raise InputError(
            "Training rows name every clip that was drawn, and no other row of their speaker "
            "names a clip to use instead. Make the rows name files that are not in the list.",
            "all_clips_linked",
        )
    columns = ", ".join(sorted({link.column for row in units.links.values() for link in row}))
    notes = []
    if (unit_count := len(units.drawable) + len(units.pinned)) < len(units.unit_by_clip):
        notes.append(
            f"The {len(units.unit_by_clip):,} clips form {unit_count:,} units. Copies, excerpts "
            "and clips with the same transcript and speaker are one unit, and stay on one side."
        )
    if kept:
        notes.append(
            f"Clips kept in training because training rows name them in {columns}: {len(kept):,}."
        )
    if replacements:
        notes.append(
            f"Training rows that named a held-out clip in {columns}, and now name a training clip "
            f"of the same speaker: {len(replacements):,}."
        )
    return Assignment(rows, notes)


def describe_unsplit_files(source: object, written: Path) -> list[str]:
    """Return a note on the files beside the tables at `source` that `written` lacks, if any."""
    if not (isinstance(source, Path) and written.is_dir()):
        return []
    directory = source if source.is_dir() else source.parent
    files = (path for path in directory.iterdir() if path.is_file() and path.name[0] != ".")
    names = sorted(path.name for path in files if not (written / path.name).exists())
    if not names:
        return []
    shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    return [f"Not split, so not in {written}: {shown}. Rebuild any that the trainer needs from it."]


def _get_named_clips(linked: LinkedClips) -> set[Clip]:
    return {clip for clips in linked.values() for clip in clips}


def _release_pinned_clips(units: UnitList, held_out: Collection[Clip]) -> set[Clip]:
    """Return the pinned clips of the speakers whose other clips are all in `held_out`."""
    drawable = [clip for unit in units.drawable for clip in unit]
    trained_speakers = {clip.record.speaker for clip in drawable if clip not in held_out}
    whole_speakers = {clip.record.speaker for clip in held_out} - trained_speakers
    released = (unit for unit in units.pinned if unit[0].record.speaker in whole_speakers)
    return {clip for unit in released for clip in unit}


def _replace_links(
    units: UnitList, held_out: set[Clip]
) -> tuple[dict[ListedRow, ListedRow], set[Clip]]:
    """Return new rows for those in training that name `held_out`, and the clips still named."""
    donors, rows_to_replace = defaultdict(list), defaultdict(list)
    for row, linked in units.links.items():
        key = row.record.speaker, frozenset(link.column for link in linked)
        if not _get_named_clips(linked) & held_out:
            donors[key].append(row)
        elif row.clip not in held_out:
            rows_to_replace[key].append(row)

    replacements, blocking = {}, set()
    for key, rows in rows_to_replace.items():
        if not donors[key]:
            for row in rows:
                blocking |= _get_named_clips(units.links[row]) & held_out
            continue
        # The links of held-out rows come first, since no training row uses them yet.
        ordered = sorted(donors[key], key=lambda row: row.clip not in held_out)
        rotation = cycle(ordered)
        for row in rows:
            unit = units.unit_by_clip[row.clip]
            others = islice(rotation, len(ordered))
            unrelated = (d for d in others if _get_named_clips(units.links[d]).isdisjoint(unit))
            donor = next(unrelated, ordered[0])
            record = replace(row.record, links=tuple(units.links[donor]))
            replacements[row] = ListedRow(record, row.clip)
    return replacements, blocking
