"""Removes the words of transcripts from error messages and failure reasons."""

import re
import unicodedata
from collections.abc import Iterable

MASK = "*"
MIN_PHRASE_WORDS = 3
MIN_FRAGMENT_LENGTH = 4
"""A token of this many characters is masked if it is only a part of a word of the transcript."""

ESCAPE = r"\\[uUx][0-9a-fA-F]{2}|%[0-9a-fA-F]{2}"
TOKEN = re.compile(rf"(?:{ESCAPE}|[A-Za-z0-9]|[^\x00-\x7f\s])+")
ENCODED_TEXT = re.compile(rf"{ESCAPE}|[^\x00-\x7f]")
"""Text in another script, phonemes, or escaped bytes: none can be compared word by word."""
STRING_LIST = re.compile(r"""\[\s*['"][^\]]*\]?""")
"""A transcript after a tokenizer: its characters, syllables or phonemes."""

DIAGNOSTIC_WORDS = frozenset(
    """
    a aligned an and answer app are audio backend be can characters clip clips connection cut
    defended differ early empty ended error failed far fewer file finite first for full generated
    has hold http in is it its length less long longer lost louder model more much no not number of
    off only or other out outside over raised reference refused reply reported run s sampled say
    scale shorter silent speaker stopped t text than that the their this timed to together tokens
    too transcript two vocabulary was with words
    """.split()  # noqa: SIM905
)
"""Words of failure reasons. Alone they are kept, so that "cut off" is one reason for all clips."""


def redact_message(message: str, transcripts: Iterable[str]) -> str:
    """Return `message` with a mask for each word that may come from `transcripts` of one prompt."""
    text = normalize_text(" ".join(transcripts))
    words = set(text.split())

    def redact_token(match: re.Match[str]) -> str:
        token = match[0].lower()
        is_spoken = token in words or (len(token) >= MIN_FRAGMENT_LENGTH and token in text)
        return MASK if is_spoken and token not in DIAGNOSTIC_WORDS else match[0]

    return TOKEN.sub(redact_token, redact_phrases(message, text))


def redact_phrases(message: str, normalized_text: str) -> str:
    """Return `message` with masks for encoded text and for phrases that `normalized_text` has.

    Single words are kept, since a whole corpus has most words.
    """
    message = STRING_LIST.sub(f"[{MASK}]", re.sub(r"\\[nt]", " ", message))
    tokens = [token.lower() for token in TOKEN.findall(message)]
    is_masked = [bool(ENCODED_TEXT.search(token)) for token in tokens]
    for start in range(len(tokens) - MIN_PHRASE_WORDS + 1):
        span = slice(start, start + MIN_PHRASE_WORDS)
        phrase = tokens[span]
        if not DIAGNOSTIC_WORDS.issuperset(phrase) and f" {' '.join(phrase)} " in normalized_text:
            is_masked[span] = [True] * MIN_PHRASE_WORDS
    flags = iter(is_masked)
    return TOKEN.sub(lambda match: MASK if next(flags) else match[0], message)


def normalize_text(text: str) -> str:
    """Return the ASCII words of `text` in lower case without accents, each between two spaces."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return f" {' '.join(re.findall('[a-z0-9]+', unaccented.lower()))} "
