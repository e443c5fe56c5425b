"""Rankings of the members or suspects by the scores of the primary attacks."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic, TypeVar

from tts_audit.results import ScoreLine
from tts_audit_report.run import Run

MAX_ROWS = 500
T = TypeVar("T")


@dataclass(frozen=True)
class Ranking(Generic[T]):
    """The top `rows` of `total`, in descending order of `sort_column`."""

    rows: list[T]
    total: int
    sort_column: str = "Score"


@dataclass
class Speaker:
    """One speaker's rows at each level."""

    recordings: list[ScoreLine] = field(default_factory=list)
    draws: list[ScoreLine] = field(default_factory=list)

    @property
    def name(self) -> str:
        return (self.recordings or self.draws)[0]["speaker"]

    @property
    def flagged_count(self) -> int:
        return sum(bool(row["flagged"]) for row in self.recordings)

    @property
    def recording_score(self) -> float | None:
        return _compute_mean_score(self.recordings)

    @property
    def speaker_score(self) -> float | None:
        return _compute_mean_score(self.draws)


def rank_recordings(run: Run, max_rows: int = MAX_ROWS) -> Ranking[ScoreLine]:
    """Return the `max_rows` highest-scoring member or suspect recordings of `run`."""
    rows = sorted(_filter_member_rows(run, "record"), key=lambda row: -row["score"])
    return Ranking(rows[:max_rows], len(rows))


def rank_speakers(run: Run, max_rows: int = MAX_ROWS) -> Ranking[Speaker]:
    """Return the `max_rows` highest-scoring member or suspect speakers of `run`.

    The sort key is the speaker-level score if that attack is positive or is the only one, and
    otherwise the mean record-level score.
    """
    speakers: dict[str, Speaker] = defaultdict(Speaker)
    for row in _filter_member_rows(run, "record"):
        speakers[row["speaker"]].recordings.append(row)
    for row in _filter_member_rows(run, "speaker"):
        speakers[row["speaker"]].draws.append(row)
    speakers.pop("", None)
    speaker_result = run.primary_results.get("speaker")
    use_speaker_score = speaker_result and (
        speaker_result["verdict"] in ("leak", "used") or "record" not in run.primary_results
    )

    def get_sort_key(speaker: Speaker) -> float:
        score = speaker.speaker_score if use_speaker_score else speaker.recording_score
        return math.inf if score is None else -score

    rows = sorted(speakers.values(), key=get_sort_key)
    return Ranking(
        rows[:max_rows], len(rows), "Speaker score" if use_speaker_score else "Mean score"
    )


def _filter_member_rows(run: Run, level: str) -> list[ScoreLine]:
    """Return the member and suspect rows of the primary result at `level`."""
    return [row for row in run.get_rows(run.primary_results.get(level)) if row["member"] != 0]


def _compute_mean_score(rows: list[ScoreLine]) -> float | None:
    return fmean(row["score"] for row in rows) if rows else None
