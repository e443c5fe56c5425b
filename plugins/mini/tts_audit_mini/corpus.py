"""A multi-speaker corpus that eSpeak NG synthesizes on demand."""

import json
import random
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

from pydantic import Field

from tts_audit import AuditError, Corpus, Listing, Record

# The candidate words for each position in a sentence.
SLOTS = [
    "the a my our your that each one",
    "old quiet green heavy proud small warm brave tired clever purple gentle lucky rough",
    "fox pilot child baker robot judge horse singer nurse tiger farmer queen whale thief",
    "found moved painted sold watched carried dropped chose washed built hid shook weighed lost",
    "two six nine many some five those ten",
    "boxes maps lemons chairs shoes bridges clocks ropes jars books engines kites spoons vases",
]


class Generated(Corpus):
    """Short sentences by synthetic speakers, with a random rate and pitch for each word."""

    name = "generated"

    speakers: int = Field(72, ge=1, le=500)
    """The number of speakers."""
    sentences: int = Field(12, ge=1, le=200)
    """The number of sentences per speaker."""
    seed: int = 0
    """The random seed for the speakers, the sentences and their prosody."""

    def read(self) -> Listing:
        rng = random.Random(self.seed)
        utterances = [
            self._sample_utterance(f"voice{speaker_index:03}", speaker_index, sentence_index, rng)
            for speaker_index in range(self.speakers)
            for sentence_index in range(self.sentences)
        ]
        # eSpeak keeps state between utterances, so only a new process gives reproducible output.
        process = subprocess.run(
            [sys.executable, "-P", str(Path(__file__).with_name("espeak.py"))],
            input=json.dumps({"seed": self.seed, "utterances": utterances}).encode(),
            capture_output=True,
        )
        if process.returncode:
            cause = process.stderr.decode().strip().rpartition("\n")[2]
            raise AuditError(
                f"eSpeak NG failed ({cause}). Reinstall espeakng-loader.", code="espeak_failed"
            )
        return Listing(
            [
                Record(
                    utterance["id"],
                    b64decode(wav),
                    utterance["text"],
                    utterance["speaker"],
                    origin=utterance["id"],
                )
                for utterance, wav in zip(utterances, process.stdout.split(), strict=True)
            ]
        )

    @staticmethod
    def _sample_utterance(
        speaker: str, speaker_index: int, sentence_index: int, rng: random.Random
    ) -> dict:
        """Return a random sentence for `speaker`, in the input format of espeak.py."""
        words = [rng.choice(slot.split()) for slot in SLOTS]
        ssml_words = []
        for word in words:
            rate, pitch = rng.randint(70, 140), rng.randint(25, 75)
            ssml_words.append(f'<prosody rate="{rate}%" pitch="{pitch}">{word}</prosody>')
        return {
            "id": f"{speaker}-{sentence_index:03}",
            "speaker": speaker,
            "speaker_index": speaker_index,
            "text": " ".join(words),
            "ssml": " ".join(ssml_words),
        }
