"""Finds the clips that a row names besides its own, such as its `ref_audio`."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tts_audit import AudioLink, AudioStats, Clip, Record, Seconds, Source
from tts_audit.data import ListedRow, iter_audio_stats
from tts_audit.runtime import Store
from tts_audit_corpora.related.relations import find_list_relations

MAX_UNLISTED_SECONDS: Seconds = 60
"""A longer file is not a prompt, but the recording that the clips were cut from."""

LinkedClips = dict[AudioLink, list[Clip]]
"""For each link of one row, the listed clips whose audio it would give to a trainer."""


def resolve_links(
    rows: Sequence[ListedRow], clips: Sequence[Clip], store: Store
) -> dict[ListedRow, LinkedClips]:
    """Return the links to audio of each of `rows` that has any, with the `clips` that they name.

    A link names a clip by its id, by its file, or by a file that is a copy or an excerpt of it.
    If two of `clips` have one id, the first is meant.
    """
    targets = dict.fromkeys(link.target for row in rows for link in row.record.links)
    if not targets:
        return {}
    get_key = cache(lambda source: os.path.realpath(source) if isinstance(source, Path) else source)
    by_id = {clip.record.id: [clip] for clip in reversed(clips)}
    by_source = defaultdict(list)
    for clip in clips:
        by_source[get_key(clip.record.source)].append(clip)

    unlisted = [t for t in targets if not isinstance(t, str) and get_key(t) not in by_source]
    by_content = _match_by_content(unlisted, clips, store)
    resolved: dict[ListedRow, LinkedClips] = defaultdict(dict)
    for row in rows:
        for link in row.record.links:
            if isinstance(link.target, str):
                named = by_id.get(link.target)
            else:
                named = by_source.get(get_key(link.target), by_content.get(link.target))
            if named is not None:
                # Audio that holds the row's own clip is where that clip was cut from.
                resolved[row][link] = [row.clip] if row.clip in named else named
    return dict(resolved)


def _match_by_content(
    sources: Sequence[Source], clips: Sequence[Clip], store: Store
) -> dict[Source, list[Clip]]:
    """Return, for each of `sources` that can be decoded, the `clips` that share audio with it."""
    records = [Record(f"link {index}", source, None) for index, source in enumerate(sources)]
    unlisted: dict[str, Clip] = {}
    digests = {}
    for record, stats in zip(records, iter_audio_stats(records, store), strict=True):
        if isinstance(stats, AudioStats) and stats.seconds <= MAX_UNLISTED_SECONDS:
            unlisted.setdefault(stats.digest, Clip(record, stats))
            digests[record.source] = stats.digest
    if not unlisted:
        return {}

    neighbors = defaultdict(list)
    for first, second, _ in find_list_relations([*clips, *unlisted.values()], store):
        neighbors[first].append(second)
        neighbors[second].append(first)
    listed = set(clips)
    return {
        source: [clip for clip in neighbors[unlisted[digest]] if clip in listed]
        for source, digest in digests.items()
    }
