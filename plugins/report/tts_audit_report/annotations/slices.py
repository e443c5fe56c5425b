"""Rates for subsets of the rows: by the plugins' bins, and by the manifest's columns."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tts_audit import get_registry
from tts_audit.data import Row
from tts_audit.results import Slice
from tts_audit.statistics import LOW_FPR, LabeledScores, Roc, compute_rates

MAX_CATEGORY_COUNT = 20
MAX_CATEGORY_LENGTH = 40
MIN_TESTED_GROUP_SIZE = 10
RESAMPLE_COUNT = 300
PERSONAL_COLUMN = re.compile(
    r"mail|phone|address|birth|user|url|path|file|name|(^|_)(ip|id|dob)($|_)"
)
PERSONAL_VALUE = re.compile(r"\S@\S|[/\\].*[/\\]|\d{7}")
NUMBER = re.compile(r"-?\d{1,6}(\.\d+)?")


class Partition(NamedTuple):
    name: str
    description: str
    categories: Sequence[str]
    row_categories: Sequence[str | None]


def compute_slices(
    sample: LabeledScores, rows: Sequence[Row], overall_auc: float, is_leak: bool, alpha: float
) -> list[Slice]:
    """Return the slices of `sample`. After a leak, those above `overall_auc` stand out."""
    subsets = []
    for partition in _iter_partitions(rows, sample.is_speaker_level):
        row_categories = np.array(partition.row_categories, object)
        for category in partition.categories:
            if (mask := row_categories == category).any():
                subsets.append((partition, category, sample.where(mask)))

    def is_tested(subset: LabeledScores) -> bool:
        return is_leak and min(subset.effective_sizes) >= MIN_TESTED_GROUP_SIZE

    test_count = sum(is_tested(subset) for *_, subset in subsets)
    slices: list[Slice] = []
    for partition, category, subset in subsets:
        roc = Roc(subset, [LOW_FPR], RESAMPLE_COUNT) if subset.has_both_groups else None
        stands_out = False
        if roc and is_tested(subset):
            stands_out = roc.compute_auc_interval(alpha / test_count)[0] > overall_auc
        slices.append(
            {
                "by": partition.name,
                "meaning": partition.description,
                "value": category,
                "stands_out": stands_out,
                **compute_rates(subset, roc, alpha=alpha),
            }
        )
    return slices


def _iter_partitions(rows: Sequence[Row], is_speaker_level: bool) -> Iterator[Partition]:
    if not is_speaker_level:
        for name, bins in get_registry().merge_hook_results("register_slices").items():
            numbers = [bins.measure(row.clips[0]) for row in rows]
            yield Partition(name, bins.meaning, *_assign_bins(numbers, bins.edges, bins.unit))
    for column in sorted({column for row in rows for column in row.clips[0].record.columns}):
        if PERSONAL_COLUMN.search(column):
            continue
        cells = [_get_cell(row, column) for row in rows]
        description = "A column of your list."
        values = sorted({cell for cell in cells if cell})
        if len(values) > MAX_CATEGORY_COUNT and all(map(NUMBER.fullmatch, values)):
            numbers = [float(cell) if cell else None for cell in cells]
            quartiles = np.quantile([n for n in numbers if n is not None], [0.25, 0.5, 0.75])
            edges = np.unique(quartiles).tolist()
            yield Partition(column, description, *_assign_bins(numbers, edges, ""))
        elif 1 < len(values) <= MAX_CATEGORY_COUNT and not any(map(PERSONAL_VALUE.search, values)):
            yield Partition(
                column, description, _drop_identifying_values(values, cells, rows), cells
            )


def _drop_identifying_values(
    values: list[str], cells: list[str | None], rows: Sequence[Row]
) -> list[str]:
    """Return `values` without those that only one of several speakers has."""
    speakers = [row.speaker for row in rows]
    if len(set(speakers)) == 1:
        return values
    speaker_counts = Counter(cell for cell, _ in set(zip(cells, speakers, strict=True)))
    return [value for value in values if speaker_counts[value] > 1]


def _get_cell(row: Row, column: str) -> str | None:
    """Return the value that all clips of `row` have in `column`, unless it is a transcript."""
    value, *others = {clip.record.columns.get(column, "").strip() for clip in row.clips}
    words = set(re.findall(r"\w+", value.casefold()))
    spoken_words = set(re.findall(r"\w+", (row.clips[0].record.text or "").casefold()))
    repeats_transcript = 2 * len(words & spoken_words) >= max(len(spoken_words), 1)
    return None if others or repeats_transcript or len(value) > MAX_CATEGORY_LENGTH else value


def _assign_bins(
    numbers: list[float | None], edges: Sequence[float], unit: str
) -> tuple[list[str], list[str | None]]:
    """Return the labels of the bins between `edges`, and the label of each of `numbers`."""
    inner_labels = [f"{low:g} to {high:g}{unit}" for low, high in pairwise(edges)]
    labels = [f"under {edges[0]:g}{unit}", *inner_labels, f"{edges[-1]:g}{unit} or more"]
    return labels, [None if n is None else labels[bisect_right(edges, n)] for n in numbers]
