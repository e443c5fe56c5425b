"""Aliases for the ids that contain words of a transcript, as ids made from file names can."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tts_audit.api.hashing import compute_digest
from tts_audit.runtime.store import Store

if TYPE_CHECKING:
    from tts_audit.api.clips import Clip

STORE_ENTRY = "aliases", compute_digest("aliases")
"""The kind and the key of the store's entry that maps each alias to its id."""

ALIAS = re.compile("clip-[0-9a-f]{12}")

UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Burmese, Khmer, kana, Han and Hangul. Each character counts as a word."""
WORD_PATTERN = re.compile(rf"[{UNSPACED_SCRIPTS}]|[0-9]+|[^\s0-9!-/:-@\[-`{{-~{UNSPACED_SCRIPTS}]+")
CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")

MIN_WORD_LENGTH, MIN_JOINED_LENGTH, MIN_NUMBER_LENGTH = 3, 6, 7
"""Characters that a word, a match across word boundaries, and a number must have. Shorter ones
occur in ordinary ids by chance, so they count only if they are a whole transcript."""

Term = tuple[str, ...]


class Transcripts(NamedTuple):
    """Normalized transcripts, each between two bars."""

    spaced: str
    joined: str
    """Without the spaces."""


def assign_aliases(clips: Sequence["Clip"]) -> dict[str, str]:
    """Return an alias for each id of `clips` that contains spoken words.

    An alias is a hash of the audio. It is equal across runs, and a guessed id does not confirm it.
    """
    terms_by_clip = {clip: _extract_terms(clip.record.id) for clip in clips}
    id_counts = Counter(term for terms in terms_by_clip.values() for term in terms)
    spoken_counts = Counter(
        term
        for clip, transcripts in _index_transcripts(clips).items()
        for term in terms_by_clip[clip]
        if _is_spoken(term, transcripts)
    )
    # A name that many ids share, such as "arctic" or "train", is in some transcript by chance.
    spoken_terms = {
        term
        for term, count in spoken_counts.items()
        if 2 * count >= id_counts[term] or _is_phrase(term)
    }
    return {
        clip.record.id: f"clip-{compute_digest(clip.stats.digest)[:12]}"
        for clip in clips
        if not spoken_terms.isdisjoint(terms_by_clip[clip])
    }


def save_aliases(store: Store, aliases: Mapping[str, str]) -> None:
    """Add `aliases`, a mapping from id to alias, to those that `store` has."""
    if aliases:
        original_ids = {alias: clip_id for clip_id, alias in aliases.items()}
        store.put(*STORE_ENTRY, load_original_ids(store) | original_ids)


def load_original_ids(store: Store) -> dict[str, str]:
    """Return the id of each alias in `store`."""
    return store.get(*STORE_ENTRY) or {}


def split_words(text: str) -> list[str]:
    """Return the words and numbers of `text`, in lower case and without accents or apostrophes."""
    decomposed = unicodedata.normalize("NFKD", CAMEL_CASE.sub(" ", text))
    unaccented = re.sub("[\u0300-\u036f'\u2019]", "", decomposed)
    normalized = unicodedata.normalize("NFC", unaccented).casefold()
    return WORD_PATTERN.findall(re.sub(r"[^\x00-\x7f\w]", _blank_punctuation, normalized))


def _blank_punctuation(match: re.Match[str]) -> str:
    """Keep a combining mark, which `\\w` does not match. Replace any other match by a space."""
    return match[0] if unicodedata.category(match[0]).startswith("M") else " "


def _index_transcripts(clips: Iterable["Clip"]) -> dict["Clip", Transcripts]:
    """Return the transcripts of each clip's file. The segments of one file share its name."""
    clips_by_file: dict[object, list[Clip]] = defaultdict(list)
    for clip in clips:
        source = clip.record.source
        clips_by_file[source if isinstance(source, Path) else clip].append(clip)
    index: dict[Clip, Transcripts] = {}
    for segments in clips_by_file.values():
        sentences = [split_words(clip.record.text or "") for clip in segments]
        spaced = "".join(f"| {' '.join(words)} |" for words in sentences)
        index |= dict.fromkeys(segments, Transcripts(spaced, spaced.replace(" ", "")))
    return index


def _extract_terms(clip_id: str) -> set[Term]:
    """Return the words of `clip_id`, and each sequence of two or three adjacent ones."""
    words = split_words(clip_id)
    terms: set[Term] = {(word,) for word in words}
    return terms.union(pairwise(words), zip(words, words[1:], words[2:], strict=False))


def _is_spoken(term: Term, transcripts: Transcripts) -> bool:
    joined = "".join(term)
    if joined.isdigit():
        return len(joined) >= MIN_NUMBER_LENGTH and joined in transcripts.joined
    if len(joined) >= MIN_JOINED_LENGTH:
        return joined in transcripts.joined
    is_distinctive = len(joined) >= MIN_WORD_LENGTH or not joined.isascii()
    if is_distinctive and len(joined) > 1:
        return f" {' '.join(term)} " in transcripts.spaced
    return f"|{joined}|" in transcripts.joined


def _is_phrase(term: Term) -> bool:
    """Return whether `term` is too specific to be in both an id and its transcript by chance."""
    return len(term) == 3 and not any(word.isdigit() for word in term)
