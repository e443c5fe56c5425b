"""Reads cached measurements as the evidence for one row at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tts_audit.api.attack import Evidence, Match, View
from tts_audit.api.errors import AuditError, InputError
from tts_audit.api.losses import Arrays
from tts_audit.api.probe import SpeechProbe
from tts_audit.config.attack import Attack, Source
from tts_audit.data.cohort import Row
from tts_audit.pipeline.measure.losses import ARRAY_PREFIX
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.plan.roles import RoleUsage
from tts_audit.pipeline.plan.trials import split_row
from tts_audit.pipeline.work_items import Clips


class Measurement(NamedTuple):
    """The cached result of one work item."""

    arrays: dict[str, np.ndarray]
    usable_count: int
    failure_counts: Counter[str]


class MeasurementReader:
    """Reads one model's measurements by one source.

    `rows` are all rows that may be read, which a probe may normalize over. `layers` selects layers
    of the attack's extractor.
    """

    def __init__(
        self,
        session: Session,
        attack: Attack,
        source: Source,
        usage: RoleUsage,
        rows: Sequence[Row] = (),
        layers: Sequence[int] | None = None,
    ) -> None:
        self._session, self._attack, self._source, self._usage = session, attack, source, usage
        # A speaker's draws are consecutive, and share their clips.
        self.get_measurement = lru_cache(64)(self._load_measurement)
        if isinstance(source, View):
            assert isinstance(attack.probe, SpeechProbe)
            single_clips = dict.fromkeys((clip,) for row in rows for clip in row.clips)
            all_arrays = (self._load_measurement(clips).arrays for clips in single_clips)
            self._build_match = attack.probe.matcher(source, attack.pooling, all_arrays)
            self._layers = layers if source.extractor == attack.extractor else None

    def read_row(self, row: Row) -> Match | Arrays | None:
        """Return the evidence for `row`, or None if one of its clips has nothing usable."""
        return self.read_match(row) if isinstance(self._source, View) else self._read_losses(row)

    def read_raw_score(self, row: Row) -> float:
        """Return the mean similarity or the negated mean loss of `row`, or NaN."""
        return Evidence(values, ()).raw_score if (values := self.read_row(row)) else np.nan

    def read_match(self, row: Row) -> Match | None:
        """Return the alignment of the generations of `row`, or None if a clip has none."""
        inputs = split_row(row, self._source, self._attack)
        measurements = [self.get_measurement(clips) for clips in inputs]
        if not (count := min(measurement.usable_count for measurement in measurements)):
            return None
        match = self._build_match(
            [{name: array[:count] for name, array in m.arrays.items()} for m in measurements]
        )
        if self._layers is None:
            return match
        if max(self._layers) >= (layer_count := match.similarity.shape[1]):
            raise InputError(
                f"attacks: `layers` names layer {max(self._layers)}, but the extractor "
                f"{self._attack.extractor.name!r} has layers 0 to {layer_count - 1}",
                "unknown_layer",
            )
        return Match(match.similarity[:, self._layers], match.position[:, self._layers])

    def _read_losses(self, row: Row) -> Arrays | None:
        by_clip = [self.get_measurement((clip,)).arrays for clip in row.clips]
        if not all(by_clip):
            return None
        return {
            name.removeprefix(ARRAY_PREFIX): np.concatenate([arrays[name] for arrays in by_clip])
            for name in sorted(by_clip[0])
        }

    def _load_measurement(self, clips: Clips) -> Measurement:
        session = self._session
        item = session.resolve(self._usage.build_work_item(self._source, clips))
        entry = session.store.get("measurements", session.get_measurement_key(item))
        if entry is None:
            raise AuditError(
                "A cached measurement was lost during the run. Run the audit again.",
                code="cache_entry_lost",
            )
        reasons = entry["failures"][: len(item.repeats)]
        arrays = {name: value for name, value in entry.items() if isinstance(value, np.ndarray)}
        return Measurement(arrays, reasons.count(None), Counter(filter(None, reasons)))
