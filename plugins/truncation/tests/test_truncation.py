import numpy as np
import pytest

from tts_audit import Audio, InputError, Prompt, Segmenter, Word, create


class FixedRateSegmenter(Segmenter):
    name = "fixed-rate"

    def words(self, audio, text):
        return [Word(word, index + 0.2, index + 0.8) for index, word in enumerate(text.split())]


def truncate_prompt(prompt, **options):
    defense = create("defense", {"name": "truncation", **options})
    return defense.alter(prompt, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("options", "seconds", "text"),
    [
        ({}, 2, "One, two,"),
        ({"keep": 0.6}, 2.4, "One, two,"),
        ({"keep": 0.65}, 2.6, "One, two, three,"),
        ({"keep": 0.01}, 0.8, "One,"),
        ({"keep": 1}, 4, "One, two, three, four."),
    ],
)
def test_reference_and_transcript_are_truncated_together(options, seconds, text):
    samples = np.arange(400, dtype=np.float32)
    prompt = Prompt("Say all of this.", Audio(samples, 100), "One, two, three, four.")
    altered = truncate_prompt(prompt, segmenter=FixedRateSegmenter(), **options)
    assert np.array_equal(altered.reference.samples, samples[: round(seconds * 100)])
    assert (altered.reference_text, altered.text) == (text, "Say all of this.")


@pytest.mark.slow
def test_ctc_segmenter_keeps_first_of_two_sentences():
    corpus = create("corpus", {"format": "generated", "speakers": 1, "sentences": 2})
    first, second = corpus.read().records
    pause = Audio(np.zeros(first.audio().rate, np.float32), first.audio().rate)
    audio = Audio.join([first.audio(), pause, second.audio()])
    altered = truncate_prompt(Prompt("Hello.", audio, f"{first.text} {second.text}"))
    assert altered.reference_text == first.text
    assert altered.reference.seconds == pytest.approx(audio.seconds / 2, abs=1e-3)


@pytest.mark.parametrize("keep", [0, 50])
def test_keep_outside_unit_interval_is_rejected(keep):
    with pytest.raises(InputError, match="keep"):
        create("defense", {"name": "truncation", "keep": keep})
