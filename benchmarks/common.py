"""Argument parsing, experiment configs, timers and table output for the benchmarks."""

import argparse
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def create_parser(description: str | None, needs_speech: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if needs_speech:
        parser.add_argument("speech", type=Path, help="a manifest of speechocean762's adults")
    parser.add_argument("--output", type=Path, default=Path("runs/benchmarks"))
    return parser


def build_mini_config(options: argparse.Namespace, seed: int, **overrides: Any) -> dict[str, Any]:
    """Return the config of an experiment on `mini`, with `overrides` applied.

    40 speakers train the base, and two sets of 44 give the victim and the shadow.
    """
    return {
        "output": options.output / f"seed-{seed}",
        "seed": seed,
        "base": "mini",
        "data": {"corpus": options.speech},
        "pretrain": {"speakers": 40, "epochs": 10},
        "split": {"nonmembers": "all"},
        "finetune": {"epochs": 30},
        **overrides,
    }


def write_wavlm(directory: Path) -> Any:
    """Write WavLM-large to `directory` and return it. Its random weights do not affect speed."""
    import transformers

    config = transformers.WavLMConfig(
        hidden_size=1024,
        num_hidden_layers=24,
        num_attention_heads=16,
        intermediate_size=4096,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
    )
    (model := transformers.WavLMModel(config).eval()).save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return model


def measure_best_time(function: Callable[[], object], run_count: int = 5) -> float:
    """Return the minimum seconds of `run_count` calls of `function`, after a warm-up call."""
    function()
    return min(measure_time(function) for _ in range(run_count))


def measure_time(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_command(*command: object, directory: Path | None = None) -> tuple[float, float]:
    """Run `command` in `directory`, and return its seconds and its peak memory in GB."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [str(part) for part in command], cwd=directory, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed with wait status {status}")
    return time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9


def get_device_name() -> str:
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (columns, ["---"] * len(columns), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
