"""The prompts that each query builds, and the search for near-homophones."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_audit import Audio, Record, Segmenter, Unusable, Word, create
from tts_audit_standard.pronunciations import load_pronunciations
from tts_audit_standard.queries.homophones import find_near_homophone, load_lexicon
from tts_audit_standard.queries.phonemes import GAP_COST, PHONEMES, compute_phoneme_distance

SAMPLING_RATE = 1000


class FixedRateSegmenter(Segmenter):
    """Aligns word n with the middle of second n. A dash has zero duration."""

    name = "fixed-rate"

    def words(self, audio, text):
        words = []
        second = 0
        for word in text.split():
            spoken = word != "-"
            words.append(Word(word, second + 0.1 * spoken, second + 0.9 * spoken))
            second += spoken
        return words


def build_question(name, text, seed=0, audio=None, **options):
    """Run the query `name` on `text`. In the default `audio`, each sample equals its time."""
    seconds = len(text.replace("-", "").split())
    audio = audio or Audio(
        np.arange(seconds * SAMPLING_RATE, dtype=np.float32) / SAMPLING_RATE, SAMPLING_RATE
    )
    if name in ("continuation", "partial-reference"):
        options.setdefault("segmenter", FixedRateSegmenter())
    query = create("query", {"name": name, **options})
    return query.ask(Record("a", b"", text), audio, np.random.default_rng(seed))


def get_time_span(audio):
    """Return the start and end time of a cut from the default audio of `build_question`."""
    return round(float(audio.samples[0]), 2), round(float(audio.samples[-1]), 2)


def test_continuation_prompts_with_first_half_and_expects_remainder():
    question = build_question("continuation", "One, two - three four.")
    assert (question.prompt.reference_text, question.prompt.text) == ("One, two -", "three four.")
    assert get_time_span(question.prompt.reference) == (0, 2)
    assert get_time_span(question.expected) == (2, 4)


@pytest.mark.parametrize(("fraction", "words"), [(0.01, 1), (0.45, 2), (0.55, 3), (0.99, 4)])
def test_continuation_cuts_at_nearest_word_boundary(fraction, words):
    question = build_question("continuation", "a b c d e", fraction=fraction)
    assert len(question.prompt.reference_text.split()) == question.prompt.reference.seconds == words


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 20), st.floats(0.01, 0.99), st.integers(0, 999))
def test_partial_reference_is_window_of_whole_words(count, fraction, seed):
    text = " ".join(map(str, range(count)))
    question = build_question("partial-reference", text, seed, fraction=fraction)
    word_indices = [int(word) for word in question.prompt.text.split()]
    assert question.prompt.reference_text == question.prompt.text
    assert (
        get_time_span(question.prompt.reference)
        == get_time_span(question.expected)
        == (word_indices[0], word_indices[-1] + 1)
    )
    assert len(word_indices) < count
    assert abs(len(word_indices) - fraction * count) <= 1


def test_partial_reference_window_is_random_and_independent_of_full_text():
    text = "a b c d e f"
    windows = [build_question("partial-reference", text, seed).prompt.text for seed in range(40)]
    assert set(windows) == {"a b c", "b c d", "c d e", "d e f"}
    full = build_question("partial-reference", text, 7, full_text=True)
    assert (full.prompt.text, full.prompt.reference_text) == (text, windows[7])
    assert (full.prompt.reference.seconds, full.expected.seconds) == (3, 6)


@pytest.mark.parametrize("name", ["continuation", "partial-reference"])
def test_excerpt_query_rejects_single_word(name):
    with pytest.raises(Unusable, match="two words"):
        build_question(name, "- Yes")


@pytest.mark.slow
def test_continuation_cuts_speech_between_sentences():
    corpus = create("corpus", {"format": "generated", "speakers": 1, "sentences": 2})
    records = corpus.read().records
    first, second = (record.audio() for record in records)
    pause = Audio(np.zeros(first.rate, np.float32), first.rate)
    text = f"{records[0].text} {records[1].text}"
    question = build_question(
        "continuation", text, audio=Audio.join([first, pause, second]), segmenter="ctc"
    )
    assert (question.prompt.reference_text, question.prompt.text) == tuple(r.text for r in records)
    assert first.seconds < question.prompt.reference.seconds < first.seconds + 1


def test_queries_declare_supported_languages():
    assert create("query", "text-perturbation").languages == {"en"}
    assert create("query", "continuation").segmenter.languages == {"en"}
    assert create("query", "audio-perturbation").languages is None


def test_audio_perturbation_has_20_db_snr_and_expects_clean_audio():
    audio = Audio(0.01 * np.sin(np.arange(80000, dtype=np.float32)), 16000)
    first, repeated, other = (
        build_question("audio-perturbation", "hi", seed, audio) for seed in (1, 1, 2)
    )
    noise = first.prompt.reference.samples - audio.samples
    assert 10 * np.log10(audio.samples.var() / noise.var()) == pytest.approx(20, abs=0.1)
    assert first.expected is audio
    assert first.prompt.text == first.prompt.reference_text == "hi"
    assert np.array_equal(first.prompt.reference.samples, repeated.prompt.reference.samples)
    assert not np.array_equal(first.prompt.reference.samples, other.prompt.reference.samples)


def get_replacements(text, seed=0, **options):
    """Return the replacement for each word of `text` that text perturbation changes."""
    prompt = build_question("text-perturbation", text, seed, **options).prompt
    assert prompt.reference_text == text
    pairs = zip(text.split(), prompt.text.split(), strict=True)
    return {old: new for old, new in pairs if old != new}


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
def test_text_perturbation_replaces_only_content_words_in_any_case(case):
    text = "Please, Stella, bring these big snakes from London; they couldn't have waited there."
    replacements = get_replacements(case(text), fraction=1)
    assert set(replacements) == set(case("bring snakes waited").split())
    assert all(new.isupper() == old.isupper() for old, new in replacements.items())


def test_text_perturbation_skips_capitalized_words_except_at_sentence_start():
    replacements = get_replacements(
        "Mark it for Mr. Baker and Rose. “Stand there,” we said.", fraction=1
    )
    assert set(replacements) == {"Mark", "“Stand", "said."}
    assert replacements["“Stand"].istitle()
    assert replacements["“Stand"].startswith("“")
    assert replacements["said."].endswith(".")


def test_text_perturbation_replaces_seeded_half_of_content_words():
    text = "the green boat sailed past black rocks"
    assert all(len(get_replacements(text, seed)) == 3 for seed in range(5))
    assert get_replacements(text, 1) == get_replacements(text, 1)
    assert len({frozenset(get_replacements(text, seed)) for seed in range(5)}) > 1
    assert get_replacements("it is so") == {}


@pytest.mark.parametrize(
    ("word", "excluded"),
    [
        ("walked", {"walk", "walks"}),
        ("women", {"woman"}),
        ("sang", {"sing", "sung"}),
        ("knight", {"night"}),
    ],
)
def test_find_near_homophone_excludes_inflections_and_exact_homophones(word, excluded):
    assert find_near_homophone(word) not in {None, word, *excluded}


def compute_edit_distance(first, second):
    row = [GAP_COST * n for n in range(len(second) + 1)]
    for a in first:
        previous_row, row = row, [row[0] + GAP_COST]
        for n, b in enumerate(second):
            substitution_cost = previous_row[n] + compute_phoneme_distance(a, b)
            gap_cost = min(previous_row[n + 1], row[n]) + GAP_COST
            row.append(min(substitution_cost, gap_cost))
    return row[-1]


@pytest.mark.parametrize("word", ["ladder", "voice", "sunset"])
def test_find_near_homophone_matches_exhaustive_search(word):
    lexicon = load_lexicon()
    target = lexicon.pronunciations_by_word[word][0]
    distances = {
        other: compute_edit_distance(target, sounds[0])
        for other, sounds in lexicon.pronunciations_by_word.items()
        if abs(len(sounds[0]) - len(target)) <= 1 and not lexicon.stems[word] & lexicon.stems[other]
    }
    assert (
        distances[find_near_homophone(word)]
        == min(filter(None, distances.values()))
        <= 2 * GAP_COST
    )


def test_phoneme_distance_increases_with_differing_features():
    spoken = (sounds for word in load_pronunciations().values() for sounds in word)
    assert set(PHONEMES) == {sound for sounds in spoken for sound in sounds}
    assert all(
        0 < compute_phoneme_distance(a, b) == compute_phoneme_distance(b, a) <= GAP_COST
        for a, b in combinations(PHONEMES, 2)
    )
    assert (
        compute_phoneme_distance("P", "B")
        < compute_phoneme_distance("P", "D")
        < compute_phoneme_distance("P", "Z")
        < compute_phoneme_distance("P", "AA")
    )
    assert (
        compute_phoneme_distance("IH", "EH")
        < compute_phoneme_distance("IH", "AE")
        < compute_phoneme_distance("IH", "OW")
    )
