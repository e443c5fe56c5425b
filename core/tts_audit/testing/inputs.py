"""The contracts of corpora, transcribers and segmenters."""

import tempfile
from collections.abc import Iterator
from dataclasses import astuple
from itertools import pairwise
from pathlib import Path

from tts_audit.api.inputs import Corpus, Segmenter, Transcriber
from tts_audit.testing.fixtures import ContractContext

MAX_FALLBACK_PRIORITY = 10
"""The highest priority of a reader that accepts whatever no other reader recognizes."""
MAX_OVERRUN_SECONDS = 0.05
"""The time by which a word may end after its clip."""


def check_corpus_contract(corpus: Corpus, context: ContractContext) -> Iterator[str]:
    listing = corpus.read()
    records = listing.records
    if listing.problems or not records:
        yield f"it must read a clean corpus, but gave {len(records)} records and {listing.problems}"
    if len({record.id for record in records}) < len(records):
        yield "every record needs an id of its own"
    if not all(record.origin for record in records):
        yield "every record needs an `origin`, for messages about it"
    if any(record.text is not None and not record.text.strip() for record in records):
        yield "a text must not be empty; None requests an automatic transcript"
    if list(map(astuple, records)) != list(map(astuple, corpus.read().records)):
        yield "it must give the same records in the same order each time"
    for record in records[:20]:
        try:
            record.audio()
        except (OSError, ValueError) as error:
            yield f"the audio of {record.id!r} must open, but: {error}"
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory_priority = corpus.recognises(directory)
        unrelated_file = directory / "unrelated.bin"
        unrelated_file.write_bytes(bytes(range(256)))
        if max(directory_priority, corpus.recognises(unrelated_file)) > MAX_FALLBACK_PRIORITY:
            yield "`recognises` must not claim an empty directory or an unrelated file"


def check_transcriber_contract(transcriber: Transcriber, context: ContractContext) -> Iterator[str]:
    transcribe, language = transcriber.load(), context.records[0].language
    texts = transcribe(context.load_clips(), language)
    if len(texts) != len(context.records) or not all(isinstance(text, str) for text in texts):
        yield "it must give one string for each clip"
    elif list(texts) != [transcribe([clip], language)[0] for clip in context.load_clips()]:
        yield "a transcript must not depend on the other clips, and they must come in order"


def check_segmenter_contract(segmenter: Segmenter, context: ContractContext) -> Iterator[str]:
    for prompt in context.build_prompts():
        audio, text = prompt.reference, prompt.text
        words = segmenter.words(audio, text)
        if [word.text for word in words] != text.split():
            yield "it must give one word for each of `text.split()`, spelt as it is there"
        times = [0, *(time for word in words for time in (word.start, word.end))]
        if not all(
            earlier <= later + 1e-6
            for earlier, later in pairwise([*times, audio.seconds + MAX_OVERRUN_SECONDS])
        ):
            yield "the words must lie within the clip, in order, and not overlap"
        if words != segmenter.words(audio, text):
            yield "the same clip must give the same times"
