"""Measures what a defense costs: the WER and the speaker similarity of generations."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tts_audit.api.attack import Floats
from tts_audit.api.audio import Audio
from tts_audit.api.hashing import content_hash
from tts_audit.api.inputs import Transcriber
from tts_audit.data.cohort import to_labeled_scores
from tts_audit.data.transcripts import get_transcripts
from tts_audit.pipeline.measure.reader import MeasurementReader
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.plan import QualitySample
from tts_audit.pipeline.plan.roles import Role
from tts_audit.statistics.figures import Interval
from tts_audit.statistics.labeled_scores import ALPHA, LabeledScores
from tts_audit.statistics.roc import compute_percentile_interval


def measure_quality(
    session: Session, role: Role, quality_sample: QualitySample, transcriber: Transcriber
) -> dict[str, Any]:
    """Return the `quality` entry of `role`. A failed generation has WER 1 and no similarity."""
    attack, view, rows = quality_sample
    sample = to_labeled_scores(rows, None, False, session.seed)
    if sample.count_speakers(False) > 1:
        sample = replace(sample, is_speaker_level=True)

    texts = (row.clips[0].record.text or "" for row in rows)
    hypotheses = _transcribe_generations(session, role, quality_sample, transcriber)
    counts = [count_word_errors(*pair) for pair in zip(texts, hypotheses, strict=True)]
    error_counts, word_counts = np.array(counts, float).T
    wer, wer_interval = _estimate_ratio(error_counts, word_counts, sample)

    reader = MeasurementReader(session, attack, view, role.use(), rows)
    scores = np.array([reader.read_raw_score(row) for row in rows])
    similarity, interval = _estimate_ratio(np.nan_to_num(scores), np.isfinite(scores), sample)
    return {
        "clips": len(rows),
        "wer": wer,
        "wer_interval": wer_interval,
        "speaker_similarity": similarity,
        "speaker_similarity_interval": interval,
        "extractor": view.extractor.name,
    }


def count_word_errors(text: str, hypothesis: str) -> tuple[int, int]:
    """Return the edits from `text` to `hypothesis`, and the words of `text`.

    The edits are capped at the word count, since a recognizer can loop on noise.
    """
    import jiwer

    normalize = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    expected, actual = (" ".join(normalize(words).split()) for words in (text, hypothesis))
    edits, word_count = jiwer.process_words(expected, actual), len(expected.split())
    return min(edits.substitutions + edits.deletions + edits.insertions, word_count), word_count


def _transcribe_generations(
    session: Session, role: Role, quality_sample: QualitySample, transcriber: Transcriber
) -> list[str]:
    """Return the transcript of each row's generation, or "" for a failure."""
    keys, audio_by_key, sources = [], {}, {}
    for row in quality_sample.rows:
        generation = session.load_generation(role, quality_sample.view.query, row.clips[0])
        keys.append(key := content_hash(generation.wav()) if isinstance(generation, Audio) else "")
        if isinstance(generation, Audio):
            audio_by_key[key] = generation
            sources[key] = partial(audio_by_key.__getitem__, key), row.clips[0].record.language
    transcripts = get_transcripts(transcriber, sources, session.store)
    return [transcripts.get(key, "") for key in keys]


def _estimate_ratio(
    numerators: Floats, denominators: Floats, sample: LabeledScores
) -> tuple[float, Interval]:
    """Return the ratio of the sums, and its bootstrap interval over the clusters of `sample`."""
    numerator, denominator = (np.bincount(sample.clusters, v) for v in (numerators, denominators))
    replicates = [
        counts @ numerator / np.maximum(counts @ denominator, 1)
        for counts in sample.iter_resamples(1000)
    ]
    ratio = float(numerator.sum() / max(denominator.sum(), 1))
    low, high = compute_percentile_interval(np.concatenate(replicates), ALPHA)
    # If every clip has the same value, the rule of three keeps the width above zero.
    margin = 3 / max(denominator.sum(), 3) if low == high else 0
    return ratio, [max(low - margin, min(low, 0.0)), min(high + margin, 1.0)]
