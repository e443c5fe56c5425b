"""A finished audit, for Python."""

from collections.abc import Mapping
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

from tts_audit.results.files import read_results
from tts_audit.results.output_directory import read_original_ids

TABLE_COLUMNS = ("attack", "defense", "level", "auc", "verdict")


class Audit(dict[str, Any]):
    """A finished audit: the mapping of results.json, with its scores."""

    def __init__(self, directory: Path) -> None:
        results, scores = read_results(directory)
        super().__init__(results)
        self.scores = scores
        """A row for each line of scores.csv, as `pandas.DataFrame` takes them."""
        self.directory = directory
        """The output directory."""
        self.report = directory / "report.html"
        """The path of the HTML report."""

    @cached_property
    def original_ids(self) -> dict[str, str]:
        """The id that each alias in `scores` stands for. It is empty after `tts-audit clean`."""
        return read_original_ids(self.directory)

    def __repr__(self) -> str:
        rows = self._format_rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self["summary"]["headline"], *table, *self._format_footer()])

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self._format_rows())
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        footer = "".join(f"<p>{escape(line)}</p>" for line in self._format_footer())
        return f"<h3>{escape(self['summary']['headline'])}</h3><table>{table}</table>{footer}"

    def _format_rows(self) -> list[tuple[str, ...]]:
        def format_cell(value: object) -> str:
            return f"{value:.3f}" if isinstance(value, float) else str(value or "")

        rows = (tuple(format_cell(row[key]) for key in TABLE_COLUMNS) for row in self["results"])
        return [TABLE_COLUMNS, *rows]

    def _format_footer(self) -> list[str]:
        gate = [f"Gate: {self['gate']['status']}"] if self["gate"] else []
        summary = self["summary"]
        return [*gate, *summary["warnings"], *summary["next_steps"], f"Report: {self.report}"]


def load(folder: str | PathLike[str]) -> Audit:
    """Return the audit in the output directory `folder`."""
    return Audit(Path(folder).absolute())


def compare(a: Audit | str | PathLike[str], b: Audit | str | PathLike[str]) -> Mapping[str, Any]:
    """Return whether the audit `b` leaks less than `a`, as `tts-audit compare --json` prints it.

    Each is an `Audit` or an output directory.
    """
    from tts_audit.api.registry import get_registry

    first, second = (audit if isinstance(audit, Audit) else load(audit) for audit in (a, b))
    return get_registry().manager.hook.compare_audits(a=first, b=second)
