"""The paper's strongest query, and its variant for an attacker without the recording."""

import numpy as np

from tts_audit import Audio, Prompt, Query, Question, Record, Unusable


class Recitation(Query):
    """Requests the recording's transcript. The reference clip, if one is used, is the recording."""

    name = "recitation"
    needs_reference = False

    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        text = record.text or ""
        return Question(Prompt(text, audio, text, record.language), audio)


class OtherReference(Query):
    """Requests the transcript, with another clip of the speaker as the reference clip."""

    name = "other-reference"
    needs_other = True

    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        if not (other := record.other):
            raise Unusable("the speaker has no other clip")
        prompt = Prompt(record.text or "", other.audio(), other.text or "", record.language)
        return Question(prompt, audio)
