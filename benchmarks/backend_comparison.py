"""Times a backend against upstream's inference in a loop: 10 seeds a record, vocoder included."""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from common import get_device_name, measure_time, print_table

from tts_audit import Backend, Prompt, Request

SEEDS = range(10)


@dataclass
class Comparison:
    backend: Backend
    upstream: Callable[[Prompt, Sequence[int]], list[np.ndarray]]
    build_prompt: Callable[[int], Prompt]
    """Returns the prompt of a record index. All prompts give generations of one length."""


def main(description: str | None, build_comparison: Callable[[Path, bool], Comparison]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--full", action="store_true", help="the released size, for a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    with tempfile.TemporaryDirectory() as directory:
        comparison = build_comparison(Path(directory), options.full)
        synthesizer = comparison.backend.load()
    # One batch of an audit. Upstream takes the same time for each record.
    record_count = comparison.backend.batch_rows // len(SEEDS) if options.full else 1
    requests = [
        Request(comparison.build_prompt(record_index), SEEDS)
        for record_index in range(record_count)
    ]

    def run_backend() -> list[np.ndarray]:
        return [
            generation.samples
            for generations in synthesizer.speak_many(requests)
            for generation in generations
        ]

    def run_upstream(seeds: Sequence[int] = SEEDS) -> list[np.ndarray]:
        return comparison.upstream(requests[0].prompt, seeds)

    if len({len(waveform) for waveform in run_backend() + run_upstream(SEEDS[:1])}) != 1:
        raise SystemExit("The generations differ in length, so their times can't be compared.")
    rounds = [
        (measure_time(run_backend) / record_count, measure_time(run_upstream))
        for _ in range(options.rounds)
    ]
    backend_ms, upstream_ms = (
        1000 * median(side) / len(SEEDS) for side in zip(*rounds, strict=True)
    )
    cells = f"{backend_ms:.1f}", f"{upstream_ms:.0f}", f"{upstream_ms / backend_ms:.1f}"
    print_table(
        ["Backend", "Device", "Records", "ms a generation", "Upstream, ms", "Times as fast"],
        [[comparison.backend.name, get_device_name(), record_count, *cells]],
    )
