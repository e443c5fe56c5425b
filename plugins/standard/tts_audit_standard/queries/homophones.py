"""Near-homophones from the CMU Pronouncing Dictionary.

CMUdict has no capitalization and contains many surnames. A lexicon of common words therefore
excludes proper nouns, independently of the transcript's case, and provides the stems.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache

from tts_audit_standard.pronunciations import Pronunciation, load_pronunciations
from tts_audit_standard.queries.phonemes import GAP_COST, PHONEMES, compute_phoneme_distance

MIN_WORD_LENGTH = 4
MAX_EDIT_DISTANCE = 2 * GAP_COST


@dataclass
class Lexicon:
    """English content words, indexed for a search by pronunciation."""

    pronunciations_by_word: dict[str, list[Pronunciation]] = field(default_factory=dict)
    """Without stress marks, the most common one first."""
    words: dict[Pronunciation, list[str]] = field(default_factory=dict)
    """The words by their most common pronunciation. Every prefix of a key is also a key."""
    stems: dict[str, set[str]] = field(default_factory=dict)


@cache
def load_lexicon() -> Lexicon:
    """Return the lexicon of content words, without stopwords, short words and proper nouns."""
    from lemminflect import getAllLemmas
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    lexicon = Lexicon()
    for word, variants in load_pronunciations().items():
        if len(word) < MIN_WORD_LENGTH or not word.isalpha() or word in ENGLISH_STOP_WORDS:
            continue
        if not (lemmas := getAllLemmas(word)) or "AUX" in lemmas:
            continue
        lexicon.pronunciations_by_word[word] = variants
        lexicon.stems[word] = {word}.union(*lemmas.values())
        for length in range(len(variants[0]) + 1):
            lexicon.words.setdefault(variants[0][:length], [])
        lexicon.words[variants[0]].append(word)
    return lexicon


@lru_cache(2**16)
def find_near_homophone(word: str) -> str | None:
    """Return the content word closest in pronunciation to `word`, or None.

    Exact homophones and words with the same stem are excluded.
    """
    lexicon = load_lexicon()
    if word not in lexicon.pronunciations_by_word:
        return None
    pronunciations = lexicon.pronunciations_by_word[word]
    for pronunciation in _iter_by_edit_distance(pronunciations[0], lexicon):
        for candidate in lexicon.words[pronunciation]:
            is_homophone = set(pronunciations) & set(lexicon.pronunciations_by_word[candidate])
            has_same_stem = lexicon.stems[word] & lexicon.stems[candidate]
            if not is_homophone and not has_same_stem:
                return candidate
    return None


def _iter_by_edit_distance(target: Pronunciation, lexicon: Lexicon) -> Iterator[Pronunciation]:
    """Yield the pronunciations in `lexicon` by increasing weighted edit distance from `target`.

    This is Dijkstra's algorithm over their prefixes.
    """
    queue: list[tuple[int, Pronunciation, int]] = [(0, (), 0)]
    visited = set()
    while queue:
        cost, prefix, consumed_count = heapq.heappop(queue)
        if cost > MAX_EDIT_DISTANCE:
            return
        if (prefix, consumed_count) in visited:
            continue
        visited.add((prefix, consumed_count))
        if consumed_count == len(target):
            yield prefix
        else:
            heapq.heappush(queue, (cost + GAP_COST, prefix, consumed_count + 1))
        for phoneme in PHONEMES:
            if (extended := (*prefix, phoneme)) in lexicon.words:
                heapq.heappush(queue, (cost + GAP_COST, extended, consumed_count))
                if consumed_count < len(target):
                    substitution_cost = compute_phoneme_distance(target[consumed_count], phoneme)
                    heapq.heappush(queue, (cost + substitution_cost, extended, consumed_count + 1))
