"""The cells of a row that may name another clip, such as `ref_audio`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tts_audit import AudioLink, Record
from tts_audit_corpora.readers.columnar import EmbeddedAudio
from tts_audit_corpora.readers.files import AudioFinder, is_audio, strip_audio_extension

LINK_PREFIX = re.compile(r"(?<![a-z])(ref|prompt|context|cond(?!ition\b)|enrol)")
"""In a column's name, it marks a prompt: `ref_audio`, and `ref_text` that goes with it."""
ID_PATTERN = re.compile(r"(?=.*\d)(?=.*[^\d.,:+-])\S{1,255}")
"""Numbers and plain words could equal an id by chance, so they count only in such a column."""


def find_links(cells: Mapping[str, Any], origin: str, finder: AudioFinder) -> tuple[AudioLink, ...]:
    """Return a link for each value in `cells` that is audio, names audio, or could be an id."""
    links = []
    for column, cell in cells.items():
        for value in _iter_values(cell):
            if isinstance(value, EmbeddedAudio):
                links.append(AudioLink(value, column, origin))
            elif is_audio(value):
                clip_id = strip_audio_extension(value).removeprefix("./")
                target = finder.find_linked_file(value) or clip_id
                links.append(AudioLink(target, column, origin))
            elif ID_PATTERN.fullmatch(value) or (LINK_PREFIX.search(column) and " " not in value):
                links.append(AudioLink(value.removeprefix("./"), column, origin))
    return tuple(links)


def has_replaced_links(record: Record) -> bool:
    """Return whether `holdout` gave `record` the links of another row."""
    return bool(record.links) and record.links[0].origin != record.origin


def select_link_columns(columns: Iterable[str], links: Sequence[AudioLink]) -> Collection[str]:
    """Return the `columns` that hold `links` or describe them, as `ref_text` does `ref_audio`."""
    linked = {link.column for link in links}
    prefixes = {prefix for column in linked for prefix in LINK_PREFIX.findall(column)}
    return {c for c in columns if c in linked or prefixes.intersection(LINK_PREFIX.findall(c))}


def _iter_values(cell: Any) -> Iterator[str | EmbeddedAudio]:
    """Yield the strings and the embedded audio in `cell`, at any depth."""
    pending = [cell]
    while pending:
        value = pending.pop()
        if isinstance(value, EmbeddedAudio):
            yield value
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str | int) and (text := str(value).strip()):
            yield text
