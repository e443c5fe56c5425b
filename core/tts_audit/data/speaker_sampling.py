"""Limits a large corpus to the records that an audit may sample, before any audio is decoded."""

import heapq
from bisect import insort

from tts_audit.api.hashing import make_hash_sort_key
from tts_audit.api.inputs import Corpus
from tts_audit.api.records import Listing

MAX_SPEAKERS, MAX_RECORDS = 50, 5000
"""The paper's sizes, which cap the split's defaults."""
MAX_SCANNED_RECORDS = 100_000


class SpeakerSampler:
    """Selects the first speakers in the split's order, `shuffle_by_hash(names, *seed)`.

    `speaker_count` is the number that the split needs, or None for all.
    """

    def __init__(self, speaker_count: int | None, *seed: object) -> None:
        self._compute_rank = make_hash_sort_key(*seed)
        # Keep a margin, since some speakers may have no usable clip.
        self._max_speakers = speaker_count and speaker_count + speaker_count // 2 + 8
        self._ranks: dict[str, str] = {}
        self._lowest_ranks: list[str] = []

    def accepts_speaker(self, speaker: str) -> bool:
        """Return whether `speaker` ranks among the first so far. A rejection is final."""
        if not self._max_speakers:
            return True
        if speaker not in self._ranks:
            insort(self._lowest_ranks, self._ranks.setdefault(speaker, self._compute_rank(speaker)))
            del self._lowest_ranks[self._max_speakers :]
        return self._ranks[speaker] <= self._lowest_ranks[-1]

    def read(self, corpus: Corpus) -> Listing:
        """Return the listing of `corpus`, limited to the selected speakers."""
        listing = corpus.read_into(Listing(accepts_speaker=self.accepts_speaker))
        records = listing.records
        if all(record.speaker for record in records):
            # The first pass ranks every speaker, and the second applies the final cutoff.
            candidates = [
                record for record in records if self.accepts_speaker(record.speaker or "")
            ]
            records = [
                record for record in candidates if self.accepts_speaker(record.speaker or "")
            ]
        if len(self._ranks) > len(self._lowest_ranks):
            listing.notes.append(
                f"Of {len(self._ranks):,} speakers, only the clips of the "
                f"{len(self._lowest_ranks):,} that the split may sample were opened."
            )
        if len(records) > MAX_SCANNED_RECORDS:
            listing.notes.append(
                f"A random {MAX_SCANNED_RECORDS:,} of {len(records):,} clips were opened."
            )
            records = heapq.nsmallest(
                MAX_SCANNED_RECORDS, records, lambda record: self._compute_rank(record.id)
            )
        listing.records = records
        return listing
