"""Resolves the relations between the clips of an audit's groups."""

from collections import defaultdict
from collections.abc import Sequence

from tts_audit import Clip
from tts_audit.data import ClipGroups, ListedRow
from tts_audit.runtime import Store
from tts_audit_corpora.related.duplicates import find_duplicates
from tts_audit_corpora.related.links import resolve_links
from tts_audit_corpora.related.relations import (
    Kind,
    Relation,
    build_units,
    find_relations,
    find_shared_transcripts,
)


def resolve_overlap(groups: ClipGroups, store: Store) -> list[str]:
    """Return the problems of audio that is in two groups, which has no label.

    Within a group, drop the redundant clips and set `groups.unit_ids`.
    """
    group_by_clip = groups.group_by_clip
    duplicates = [
        Relation(*pair, Kind.DUPLICATE) for pair in find_duplicates(list(group_by_clip), store)
    ]
    relations = find_relations(group_by_clip, duplicates, store)
    problems = [
        _describe_overlap(group_by_clip, first, second, kind.value)
        for first, second, kind in relations
        if group_by_clip[first] != group_by_clip[second] and kind is not Kind.SAME_TRANSCRIPT
    ]
    if not problems and "members" in groups.clips:
        problems = _find_linked_nonmembers(groups.member_rows, group_by_clip, store)
        _note_shared_transcripts(groups)
    _drop_redundant_clips(groups, relations)
    # A dropped clip connects no others, unless it is a duplicate of one that is kept.
    kept = {*groups.all_clips, *(relation.second for relation in duplicates)}
    relations = [
        relation
        for relation in relations
        if relation.kind is Kind.SAME_TRANSCRIPT or kept >= {relation.first, relation.second}
    ]
    for unit_id, unit in enumerate(build_units(group_by_clip, relations)):
        if len(digests := {clip.stats.digest for clip in unit}) > 1:
            groups.unit_ids |= dict.fromkeys(digests, unit_id)
    return _summarize_messages(problems)


def _drop_redundant_clips(groups: ClipGroups, relations: Sequence[Relation]) -> None:
    """Drop duplicates within a group, and the clips that the split of a corpus can't separate.

    Such a corpus is first split by speaker, so a copy under another speaker is dropped.
    """
    group_by_clip = groups.group_by_clip
    notes = []
    dropped: dict[Clip, str] = {}
    for first, second, kind in relations:
        group = group_by_clip[first]
        if group != group_by_clip[second] or first in dropped or second in dropped:
            continue
        if kind is Kind.DUPLICATE:
            dropped[second] = "copies of another clip"
            notes.append((f"data.{group}", f"{second.location} is a copy of {first.location}"))
        elif group not in ("corpus", "auxiliary") or kind is Kind.SAME_TRANSCRIPT:
            continue
        elif kind in (Kind.OVERLAP, Kind.EXCERPT):
            dropped[second] = "overlapping another clip"
        elif first.record.speaker != second.record.speaker:
            dropped[second] = "copies of another clip"
    groups.drop(dropped)
    groups.notes += [f"{line}." for line in _summarize_messages(notes)]


def _find_linked_nonmembers(
    member_rows: Sequence[ListedRow], group_by_clip: dict[Clip, str], store: Store
) -> list[tuple[str, str]]:
    """Return a problem for each non-member that one of `member_rows` gives to the trainer."""
    clips = [clip for clip, group in group_by_clip.items() if group == "members"]
    clips += [clip for clip, group in group_by_clip.items() if group == "nonmembers"]
    problems = {
        clip: f"{row.clip.location} names the audio of {clip.location} in `{link.column}`, so the "
        "trainer read it; remove that non-member"
        for row, linked in resolve_links(member_rows, clips, store).items()
        for link, named in linked.items()
        for clip in named
        if group_by_clip[clip] == "nonmembers"
    }
    return [("data.members and data.nonmembers overlap", line) for line in problems.values()]


def _note_shared_transcripts(groups: ClipGroups) -> None:
    pairs = [*find_shared_transcripts(groups.clips["members"], groups.clips.get("nonmembers", []))]
    if pairs:
        member, nonmember = pairs[0]
        groups.notes.append(
            f"Non-members that have the same text and speaker as a member: {len(pairs):,}, such as "
            f"{nonmember.location} and {member.location}. Their audio differs, so they count as "
            "re-recordings. They can hide a leak; remove them from data.nonmembers."
        )


def _describe_overlap(
    group_by_clip: dict[Clip, str], first: Clip, second: Clip, relation: str
) -> tuple[str, str]:
    heading = f"data.{group_by_clip[first]} and data.{group_by_clip[second]} overlap"
    return heading, f"{first.location} and {second.location} {relation}; remove one of them"


def _summarize_messages(messages: list[tuple[str, str]]) -> list[str]:
    """Return the `(heading, message)` pairs as lines, with one line for a heading that has many."""
    by_heading = defaultdict(list)
    for heading, message in messages:
        by_heading[heading].append(message)
    lines = []
    for heading, group in by_heading.items():
        if len(group) > 3:
            lines.append(f"{heading}: {group[0]} ({len(group):,} in all; next, {group[1]})")
        else:
            lines += [f"{heading}: {message}" for message in group]
    return lines
