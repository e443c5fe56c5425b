"""The view in which the checks compare generations, whatever the attack's extractor is."""

from functools import cache

import numpy as np

from tts_audit import Aligner, Extractor, Query, View, create
from tts_audit.data import Row
from tts_audit.pipeline import MeasurementReader


def get_checking_view(query: Query) -> View:
    """Return a view of `query` that needs no model and is sensitive to timing."""
    return View(query, *_create_components())


def read_timing_score(reader: MeasurementReader, row: Row) -> float:
    """Return how closely the generations of `row` keep its pace, or NaN if there are none."""
    match = reader.read_match(row)
    return -float(match.compute_pace_error().mean()) if match else np.nan


@cache
def _create_components() -> tuple[Extractor, Aligner]:
    return create("extractor", "contours"), create("aligner", "dtw")
