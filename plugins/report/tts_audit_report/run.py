"""A finished run, loaded from its output directory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast
from urllib.parse import urlsplit

from tts_audit import Audit
from tts_audit.results import (
    UNDEFENDED,
    ModelResult,
    Result,
    Results,
    ScoreLine,
    filter_model_results,
    pluralize,
)

LEVELS = ("record", "speaker")
THREAT_LABELS = {"endpoint": "by calling the model", "weights": "from the weights"}
ResultKey = tuple[str, str, str]


def get_result_key(entry: Result | ScoreLine) -> ResultKey:
    return entry["attack"], entry["defense"], entry["level"]


def format_title(result: Result) -> str:
    defense = "" if result["defense"] == UNDEFENDED else f", defense {result['defense']}"
    return f"Attack “{result['attack']}”, {result['level']} level{defense}"


def select_strongest(
    results: Iterable[Result], by: Sequence[str] = ("threat", "level")
) -> list[Result]:
    """Return the valid result with the highest AUC in each group of `results`.

    `by` names the keys that define a group. A claim has no AUC, so its first attack is selected,
    never the one with the most positives.
    """
    strongest: dict[tuple, Result] = {}
    for result in sorted(results, key=lambda result: (bool(result["void"]), -(result["auc"] or 0))):
        strongest.setdefault(tuple(map(result.get, by)), result)
    return [strongest[group_key] for group_key in sorted(strongest)]


@dataclass(frozen=True)
class Run:
    """The results of an audit, with its score rows grouped by attack, defense and level."""

    directory: Path
    results: Results
    scores: dict[ResultKey, list[ScoreLine]]

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls.from_audit(Audit(directory))

    @classmethod
    def from_audit(cls, audit: Audit) -> Self:
        grouped = defaultdict(list)
        for score in audit.scores:
            grouped[get_result_key(score)].append(score)
        return cls(audit.directory, cast(Results, audit), grouped)

    @property
    def model_label(self) -> str:
        """Return a short description of the audited model, for the report's header."""
        config = self.results["provenance"]["config"]
        configured: Any = config.get("target") or config["base"]
        spec = configured[0] if isinstance(configured, list) else configured
        if "url" in spec:
            voice = f"the voice {spec['voice']} at " if spec.get("voice") else ""
            return f"{voice}{urlsplit(spec['url']).hostname or 'an endpoint'}"
        if not config.get("target"):
            return f"a trial fine-tune of {spec['name']}"
        if isinstance(configured, list):
            return f"{spec['name']}, {len(configured)} checkpoints"
        option_values = (spec.get(option) for option in ("adapter", "checkpoint", "model"))
        file_names = [Path(value).name for value in option_values if isinstance(value, str)]
        return ", ".join([spec["name"], *file_names[:1]])

    @property
    def is_claim(self) -> bool:
        return self.results["kind"] == "claim"

    @cached_property
    def primary_results(self) -> dict[str, Result]:
        """Return the strongest result on the undefended model, by level."""
        return {result["level"]: result for result in select_strongest(self.undefended, ["level"])}

    @property
    def strongest_by_threat(self) -> list[Result]:
        return select_strongest(self.undefended)

    @property
    def has_weights(self) -> bool:
        return any(result["threat"] == "weights" for result in self.results["results"])

    @property
    def undefended(self) -> list[Result]:
        return [result for result in self.results["results"] if result["defense"] == UNDEFENDED]

    def get_rows(self, result: Result | None) -> list[ScoreLine]:
        return self.scores.get(get_result_key(result), []) if result else []

    def format_group_size(self, result: Result, member: int | None) -> str:
        """Return the number of clips or speakers in `result` with the label `member`, as text."""
        rows = [row for row in self.get_rows(result) if row["member"] == member]
        if result["level"] == "record":
            return pluralize(len(rows), "clip")
        return pluralize(len({row["speaker"] for row in rows}), "speaker")

    def get_model_results(self, model: ModelResult) -> list[Result]:
        return filter_model_results(model, self.results["results"])
