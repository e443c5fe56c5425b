"""Removes spoken words from results.json and scores.csv, from which the report is built."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from tts_audit.api.clips import Clip
from tts_audit.results.aliases import ALIAS, assign_aliases, save_aliases, split_words
from tts_audit.results.schema import Results, ScoreLine
from tts_audit.runtime.store import Store
from tts_audit.toolkit.redaction import MASK, normalize_text, redact_phrases

MIN_PROSE_SPACES = 3
"""A string with fewer spaces, such as a verdict, is a value and is never rewritten."""
EXTENSION = r"\.(?i:wav|flac|mp3|ogg|opus|m4a|aac|aiff?|sph|webm|mp4|mkv|wma|txt|lab)\b"
QUOTED_FILE = rf"""(?<= ['"])(?:(?![:;] ).)+?{EXTENSION}(?=['"])"""
FILE_WITHOUT_SPACES = re.compile(rf"""{QUOTED_FILE}|(?<!\S)[^\s'"]\S*?{EXTENSION}""")
FILE_OR_ID = re.compile(
    rf"""{QUOTED_FILE}|(?<= id ['"]).+?(?=['"] )|(?<= )(?:(?![:;] | ['"]).)+?{EXTENSION}"""
)


def redact_results(
    results: Results, scores: Sequence[ScoreLine], clips: Sequence[Clip], store: Store
) -> tuple[Results, list[ScoreLine]]:
    """Return `results` and `scores` without words of the transcripts of `clips`.

    The ids that are replaced by aliases are saved in `store`.
    """
    aliases = assign_aliases(clips)
    save_aliases(store, aliases)
    reasons = _redact_failure_reasons(results, clips)
    redact_prose = cache(partial(_redact_prose, reasons, _list_spellings(aliases)))
    redacted = _map_strings(results, redact_prose)
    for result in redacted["results"]:
        for failures in result["failures"].values():
            failures["failed_generations"] = _rename_keys(failures["failed_generations"], reasons)
    redacted["notes"] = _redact_unread_files(redacted["notes"], clips, aliases)
    redacted["provenance"]["config"] = _redact_config(results, clips, aliases)
    return redacted, [row | {"id": aliases.get(row["id"], row["id"])} for row in scores]


def _redact_failure_reasons(results: Results, clips: Sequence[Clip]) -> dict[str, str]:
    """Return the replacement of each failure reason that quotes a transcript.

    This covers the reasons of loss probes, and those that an earlier release stored.
    """
    reasons = {
        reason
        for result in results["results"]
        for failures in result["failures"].values()
        for reason in failures["failed_generations"]
    }
    if not reasons:
        return {}
    text = normalize_text(" ".join(clip.record.text or "" for clip in clips))
    replacements = {reason: redact_phrases(reason, text) for reason in reasons}
    return {reason: new for reason, new in replacements.items() if new != reason}


def _list_spellings(aliases: Mapping[str, str]) -> dict[str, str]:
    """Return the alias for each id, and for the file name in a segment's id, longest first."""
    files = {clip_id.rpartition("@")[0]: alias for clip_id, alias in aliases.items()}
    files.pop("", None)
    return dict(sorted((files | dict(aliases)).items(), key=lambda item: -len(item[0])))


def _redact_prose(reasons: Mapping[str, str], spellings: Mapping[str, str], text: str) -> str:
    if text.count(" ") < MIN_PROSE_SPACES:
        return text
    for reason, replacement in reasons.items():
        text = text.replace(reason, replacement)
    for name, alias in spellings.items():
        if name in text:
            # An id of one word, such as "no", may also be a word of the sentence.
            end = rf"""(?=['"]|{EXTENSION})""" if name.isascii() and name.isalpha() else r"(?!\w)"
            text = re.sub(rf"(?<!\w){re.escape(name)}{end}", alias, text)
    return text


def _redact_unread_files(
    notes: Sequence[str], clips: Sequence[Clip], aliases: Mapping[str, str]
) -> list[str]:
    """Return `notes` with a mask for the names of left-out files that may be spoken words.

    Their transcripts are not among `clips`, so a name is judged by its words that no ordinary id
    has. Two such words suffice, or one in a corpus that is known to name files by their words.
    """
    pattern, min_word_count = (FILE_OR_ID, 1) if aliases else (FILE_WITHOUT_SPACES, 2)
    if not any(pattern.search(note) for note in notes):
        return list(notes)
    ordinary_ids = (clip.record.id for clip in clips if clip.record.id not in aliases)
    ordinary_words = set(split_words(" ".join(ordinary_ids)))

    def redact_name(match: re.Match[str]) -> str:
        words = set(split_words(Path(match[0]).stem)) - ordinary_words
        # Letters such as the "p" and "mic" of "p225_001_mic1" are no words.
        word_count = sum(not w.isascii() or (w.isalpha() and len(w) > 2) for w in words)
        return match[0] if word_count < min_word_count or ALIAS.search(match[0]) else MASK

    return [pattern.sub(redact_name, note) for note in notes]


def _redact_config(results: Results, clips: Sequence[Clip], aliases: Mapping[str, str]) -> Any:
    """Return the config, with the alias for a corpus that is one file named by its words."""
    files = {
        str(record.source): aliases[record.id] + record.source.suffix
        for record in (clip.record for clip in clips)
        if record.id in aliases and isinstance(record.source, Path)
    }
    return _map_strings(results["provenance"]["config"], lambda text: files.get(text, text))


def _rename_keys(counts: Mapping[str, int], new_keys: Mapping[str, str]) -> dict[str, int]:
    renamed: Counter[str] = Counter()
    for key, count in counts.items():
        renamed[new_keys.get(key, key)] += count
    return dict(renamed)


def _map_strings(value: Any, function: Callable[[str], str]) -> Any:
    """Return a copy of the JSON-like `value`, with `function` applied to each string value."""
    if isinstance(value, dict):
        return {key: _map_strings(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, function) for item in value]
    return function(value) if isinstance(value, str) else value
