"""Formats scores.csv, and reads the results in an output directory."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tts_audit.api.errors import InputError
from tts_audit.config.sweeps import format_sweep_suffix
from tts_audit.results.schema import FORMAT, Results, ScoreLine

_TEXT_COLUMNS = ("attack", "defense", "level", "id", "speaker", "finding")
_NUMBER_COLUMNS = {"member": int, "score": float, "p_value": float, "flagged": int}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")


def escape_csv_formula(cell: object) -> object:
    """Return `cell`, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell


def format_scores(scores: Iterable[ScoreLine]) -> str:
    """Return `scores` as the text of scores.csv."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(ScoreLine.__annotations__)
    for score in scores:
        writer.writerow(
            escape_csv_formula(score.get(column)) for column in ScoreLine.__annotations__
        )
    return buffer.getvalue()


def read_results(directory: Path) -> tuple[Results, list[ScoreLine]]:
    """Return results.json and scores.csv from `directory`, or raise `InputError`."""
    try:
        results = json.loads((directory / "results.json").read_bytes())
        if results["format"] > FORMAT:
            raise InputError(
                f"{directory} was written by a newer tts-audit. Upgrade to read it.", "newer_format"
            )
        for result in results["results"]:
            _apply_defaults(result)
        for model in results["models"]:
            name = model["defense"] + format_sweep_suffix(model["sweep"])
            model |= {"name": name, "gate": None, "backend": None, "hash": None} | model
        with (directory / "scores.csv").open(encoding="utf-8", newline="") as file:
            scores = [_parse_score_row(row) for row in csv.DictReader(file)]
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{directory} holds no results. Give a finished run's `output`.", "no_results"
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, csv.Error):
        raise InputError(
            f"The results in {directory} are damaged. Run the audit again.", "damaged_results"
        ) from None
    return results, scores


def _parse_score_row(row: dict[str, str]) -> Any:
    """Return the `ScoreLine` for a CSV `row`, with its text unescaped and its numbers parsed."""
    texts = {key: row[key].removeprefix("'") for key in _TEXT_COLUMNS}
    numbers = {key: parse(row[key]) if row[key] else None for key, parse in _NUMBER_COLUMNS.items()}
    return {**row, **texts, **numbers}


def _apply_defaults(result: dict[str, Any]) -> None:
    """Add the keys that older versions did not write to `result`.

    Those versions had only the similarity probe, and sampled draws from all of a speaker's clips.
    """
    result.setdefault("threat", "endpoint")
    result.setdefault("mixed_draws", None)
    result["chain"].setdefault("probe", {"name": "similarity"})
    if result["level"] == "speaker":
        result["chain"].setdefault("clips", "mixed")
