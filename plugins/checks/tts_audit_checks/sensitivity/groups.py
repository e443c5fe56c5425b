"""The clips of a trial by group, and the sample of them that is checked."""

from collections.abc import Iterable, Sequence

from tts_audit import Clip
from tts_audit.data import GROUP_NAMES, Row, shuffle_by_hash

Group = frozenset[Clip]
SAMPLE_SIZE = 24


def group_clips(rows: Sequence[Row]) -> dict[str, Group]:
    """Return the clips of `rows` by the name of their group. Empty groups are omitted."""
    groups = {}
    for member, name in GROUP_NAMES.items():
        clips = frozenset(clip for row in rows if row.member is member for clip in row.clips)
        if clips:
            groups[name] = clips
    return groups


def sample_clips(clips: Iterable[Clip], seed: int) -> list[Clip]:
    """Return up to `SAMPLE_SIZE` of `clips` with distinct texts, from shortest to longest."""
    by_text = {clip.record.text: clip for clip in shuffle_by_hash(clips, seed)}
    return sorted(list(by_text.values())[:SAMPLE_SIZE], key=lambda clip: clip.stats.seconds)
