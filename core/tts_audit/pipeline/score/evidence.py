"""Reads the evidence of a trial one row at a time, since all of it would not fit in memory."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

from tts_audit.api.attack import Evidence, Floats
from tts_audit.data.cohort import GROUP_NAMES, Row
from tts_audit.pipeline.measure.reader import MeasurementReader
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.plan.trials import Trial, TrialSplit, split_row
from tts_audit.results.schema import Failures
from tts_audit.runtime.disk_spill import SpillBuffer

Layers = Sequence[int] | None


def iter_evidence(
    session: Session, trial: Trial, split: TrialSplit, layers: Layers
) -> Iterator[tuple[Row, list[Evidence]]]:
    """Yield each row of `split` for which every model has a result, with its evidence by source."""
    create_reader = partial(
        MeasurementReader, session, trial.attack, rows=split.rows, layers=layers
    )
    readers = [
        models.map(partial(create_reader, source)) for source, models in split.sources.items()
    ]
    model_count = sum(len(source_readers.models) for source_readers in readers)
    for row in split.rows:
        evidence = [source_readers.map(methodcaller("read_row", row)) for source_readers in readers]
        result_count = sum(value is not None for item in evidence for value in item.models)
        if result_count == model_count:
            yield row, evidence


def summarize_rows(
    session: Session, trial: Trial, split: TrialSplit, layers: Layers
) -> dict[Row, Any]:
    """Return the scorer's summary of each usable row of `split`, as `load_spilled` takes them."""
    buffer, scorer = SpillBuffer(), trial.attack.scorer
    evidence_by_row = iter_evidence(session, trial, split, layers)
    return {row: buffer.add(scorer.summarise(evidence)) for row, evidence in evidence_by_row}


def iter_mean_similarities(session: Session, trial: Trial) -> Iterator[Floats]:
    """Yield the mean similarity of each of the audited model's generations, for each usable row."""
    rows = trial.audited.rows
    reader = MeasurementReader(
        session, trial.attack, trial.primary_source, trial.audited_usage, rows, trial.attack.layers
    )
    for match in filter(None, map(reader.read_match, rows)):
        yield match.similarity.mean((1, 2), dtype=float)


def count_failures(
    session: Session, trial: Trial, rows: Sequence[Row], scored_rows: Container[Row]
) -> dict[str, Failures]:
    """Return, for each group of `rows`, the audited model's failures and the rows without score."""
    source, usage = trial.primary_source, trial.audited_usage
    reader = MeasurementReader(session, trial.attack, source, usage)
    failures: dict[str, Failures] = {}
    for label, name in GROUP_NAMES.items():
        if not (group := [row for row in rows if row.member is label]):
            continue
        inputs = {clips for row in group for clips in split_row(row, source, trial.attack)}
        reason_counts: Counter[str] = Counter()
        for clips in inputs:
            reason_counts.update(reader.get_measurement(clips).failure_counts)
        failures[name] = {
            "rows": len(group),
            "lost_rows": sum(row not in scored_rows for row in group),
            "generations": sum(len(usage.build_work_item(source, c).repeats) for c in inputs),
            "failed_generations": dict(sorted(reason_counts.items())),
        }
    return failures
