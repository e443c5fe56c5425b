"""Checks for a model that returns recordings: its reference clip, or the non-members'."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from tts_audit import (
    Audio,
    Clip,
    Query,
    Question,
    Record,
    Unusable,
    ValidityIssue,
    by_name,
    content_hash,
    is_waveform_copy,
)
from tts_audit.pipeline import (
    MeasurementReader,
    Model,
    Session,
    Trial,
    WorkItem,
    find_pending_items,
    generate_pending,
)
from tts_audit_checks.sensitivity.groups import SAMPLE_SIZE, sample_clips
from tts_audit_checks.sensitivity.spectrograms import correlate_spectrograms

Generations = Mapping[Clip, Audio]

MAX_TEXTS_PER_AUDIO = 2
MIN_WAVEFORM_CORRELATION = 0.9
MIN_RESYNTHESIS_CORRELATION = 0.75
"""Resynthesized speech reaches 0.8 to 0.95, and a model's own sentence stays under 0.6."""
MIN_SHORT_CLIP_CORRELATION, SHORT_CLIP_SECONDS = 0.9, 2.0
"""Two utterances of a word or two can reach 0.8, so one short clip must match more closely."""
MIN_SWAPPED_CORRELATION = 0.65
"""Speech with another text matches far less than a good recitation does."""
SWAPPED_QUERY_COUNT = 6

CONSTANT_OUTPUT = (
    "The {role} gave the same audio for different texts, as a spoken error message would. Check "
    "its quota and its log, then run the audit again."
)
ECHOES_REFERENCE = (
    "The {role} echoes the reference clip, even for non-members, instead of speaking. Check that "
    "the model is loaded and, for an endpoint, that `protocol` is the server's."
)
REPRODUCES_NONMEMBERS = (
    "The {role} reproduces recordings of non-members that it was not given, so the non-members "
    "were probably trained on. Give `data.nonmembers` recordings that were kept out of all "
    "training, the base's included."
)


def check_constant_output(role: str, generations: Generations) -> ValidityIssue | None:
    """Return an issue if more than `MAX_TEXTS_PER_AUDIO` texts got the same audio."""
    pairs = {
        (content_hash(audio.samples.tobytes()), clip.record.text)
        for clip, audio in generations.items()
    }
    text_counts = Counter(audio_hash for audio_hash, _ in pairs)
    if max(text_counts.values(), default=0) <= MAX_TEXTS_PER_AUDIO:
        return None
    return ValidityIssue("constant_output", "clean", CONSTANT_OUTPUT.format(role=role))


def check_waveform_echo(
    session: Session, trial: Trial, nonmember_generations: Generations
) -> ValidityIssue | None:
    """Return an issue if most of `nonmember_generations` are their reference's waveform."""
    model = session.models[trial.audited.role]
    seeded_query = session.seed_query(trial.attack.query)
    if model.backend.accepts != "reference":
        return None
    is_echo = _is_majority(
        is_waveform_copy(
            audio, model.build_prompt(seeded_query, clip).reference, MIN_WAVEFORM_CORRELATION
        )
        for clip, audio in nonmember_generations.items()
    )
    return _build_echo_issue(model) if is_echo else None


def check_resynthesis(
    session: Session, trial: Trial, nonmember_generations: Generations
) -> ValidityIssue | None:
    """Return an issue if a cloning model returns recordings through a vocoder or a codec.

    A model that recites well may also match its reference closely. So where most of
    `nonmember_generations` do, a few references are sent with another clip's text. An echo still
    matches the reference, and a model that was trained on that other clip matches the other clip.
    """
    model = session.models[trial.audited.role]
    seeded_query = session.seed_query(trial.attack.query)
    if model.backend.accepts != "reference":
        return None
    is_suspicious = _is_majority(
        _is_resynthesis(model.build_prompt(seeded_query, clip).reference, audio)
        or _is_resynthesis(seeded_query.build_question(clip).expected, audio)
        for clip, audio in nonmember_generations.items()
    )
    if not is_suspicious:
        return None
    swapped = _generate_with_swapped_texts(session, trial)
    if _is_majority(
        correlate_spectrograms(query.reference, query.generation) >= MIN_SWAPPED_CORRELATION
        for query in swapped
    ):
        return _build_echo_issue(model)
    if _is_majority(_is_resynthesis(query.text_source, query.generation) for query in swapped):
        return _build_reproduction_issue(model)
    return None


def check_nonmember_reproduction(
    session: Session, trial: Trial, nonmember_generations: Generations
) -> ValidityIssue | None:
    """Return an issue if the model reproduces non-members' recordings that no query contains.

    The closest non-members are tested one by one, since a few of them set the detection threshold.
    """
    role, query = trial.audited.role, trial.attack.query
    model = session.models[role]
    seeded_query = session.seed_query(query)
    if model.backend.accepts == "reference" and not query.needs_other:
        return None
    if _is_majority(
        _is_resynthesis(seeded_query.build_question(clip).expected, audio)
        for clip, audio in nonmember_generations.items()
    ):
        return _build_reproduction_issue(model)
    for clip in _find_closest_nonmembers(session, trial):
        audio = session.load_generation(role, query, clip)
        is_short = clip.stats.speech_duration < SHORT_CLIP_SECONDS
        threshold = MIN_SHORT_CLIP_CORRELATION if is_short else MIN_RESYNTHESIS_CORRELATION
        if not isinstance(audio, Audio):
            continue
        if correlate_spectrograms(seeded_query.build_question(clip).expected, audio) >= threshold:
            return _build_reproduction_issue(model)
    return None


def _find_closest_nonmembers(session: Session, trial: Trial) -> list[Clip]:
    rows = [row for row in trial.audited.rows if row.member is False]
    reader = MeasurementReader(
        session, trial.attack, trial.primary_source, trial.audited_usage, rows
    )
    similarities = np.array([reader.read_raw_score(row) for row in rows])
    clips = (clip for index in np.argsort(-similarities) for clip in rows[index].clips)
    return list(dict.fromkeys(clips))[:SAMPLE_SIZE]


class SwappedText(Query):
    """Sends the prompt of another query, with another text."""

    name = "swapped-text"

    query: Annotated[Query, by_name("query")]
    texts: dict[str, str] = Field(repr=False)
    """For each transcript, the text to send instead."""

    def ask(self, record: Record, audio: Audio, rng: np.random.Generator) -> Question:
        question = self.query.ask(record, audio, rng)
        prompt = replace(question.prompt, text=self.texts[record.text or ""])
        return replace(question, prompt=prompt)


@dataclass(frozen=True)
class _SwappedQuery:
    reference: Audio
    text_source: Audio
    """The recording whose transcript was requested."""
    generation: Audio


def _generate_with_swapped_texts(session: Session, trial: Trial) -> list[_SwappedQuery]:
    """Query a few clips, chosen without their labels, each with the next one's text."""
    role = trial.audited.role
    seeded_query = session.seed_query(trial.attack.query)
    all_clips = {clip for row in trial.audited.rows for clip in row.clips}
    clips = sample_clips(all_clips, session.seed)[-SWAPPED_QUERY_COUNT:]
    text_sources: dict[Clip, Question] = {}
    for clip, other in zip(clips, clips[1:] + clips[:1], strict=True):
        if clip is not other:
            with suppress(Unusable):
                text_sources[clip] = seeded_query.build_question(other)

    texts = {clip.record.text or "": source.prompt.text for clip, source in text_sources.items()}
    query = SwappedText(query=trial.attack.query, texts=texts)
    model = session.models[role]
    items = [WorkItem(model, query, (clip,)) for clip in text_sources]
    generate_pending(session, find_pending_items(session, items), len(items), "Checking")

    results = []
    for clip, source in text_sources.items():
        if isinstance(audio := session.load_generation(role, query, clip), Audio):
            reference = model.build_prompt(session.seed_query(query), clip).reference
            results.append(_SwappedQuery(reference, source.expected, audio))
    return results


def _is_resynthesis(recording: Audio, generation: Audio) -> bool:
    return correlate_spectrograms(recording, generation) >= MIN_RESYNTHESIS_CORRELATION


def _is_majority(flags: Iterable[bool]) -> bool:
    values = list(flags)
    return 2 * sum(values) > len(values)


def _build_echo_issue(model: Model) -> ValidityIssue:
    return ValidityIssue("echoes_reference", "clean", ECHOES_REFERENCE.format(role=model.name))


def _build_reproduction_issue(model: Model) -> ValidityIssue:
    message = REPRODUCES_NONMEMBERS.format(role=model.name)
    return ValidityIssue("reproduces_nonmembers", "clean", message)
