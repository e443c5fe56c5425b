"""Measures what the `script` backend's worker adds to each clip, against calls in this process."""

import runpy
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from common import measure_best_time, print_table

import tts_audit
from tts_audit import Audio, Prompt, Record, seed_everything
from tts_audit.runtime import compute_context

CALL_COUNT, SAMPLING_RATE = 200, 24_000
SCRIPT = """
import numpy as np
import torch

def load_model(checkpoint):
    return None

def compute_loss(model, text, samples, sampling_rate, seed):
    return torch.from_numpy(samples[::256]).abs()

def synthesize(model, text, seed, reference_samples, reference_sampling_rate):
    return reference_samples, reference_sampling_rate
"""


def measure_overheads(path: Path, seconds: int) -> list[list[object]]:
    """Return a table row for each function of the script at `path`, on clips of `seconds`."""
    samples = np.random.default_rng(0).normal(0, 0.1, seconds * SAMPLING_RATE).astype(np.float32)
    audio, text, seeds = Audio(samples, SAMPLING_RATE), "A sentence to say.", range(CALL_COUNT)
    backend = tts_audit.create("backend", {"name": "script", "path": path})
    functions = runpy.run_path(str(path))

    def call_directly(name: str, *arguments: object) -> None:
        for seed in seeds:
            seed_everything(seed)
            functions[name](None, text, *arguments)

    def compute_losses() -> None:
        for seed in seeds:
            model(Record("", b"", text), audio, seed)

    def synthesize() -> None:
        for seed in seeds:
            synthesizer.speak(Prompt(text, audio, text), [seed])

    with closing(backend.load_loss_model()) as model:
        loss_time = measure_best_time(compute_losses)
    with closing(backend.load()) as synthesizer:
        speech_time = measure_best_time(synthesize)

    rows: list[list[object]] = []
    for name, worker_time, arguments in [
        ("compute_loss", loss_time, (samples, SAMPLING_RATE, 0)),
        ("synthesize", speech_time, (0, samples, SAMPLING_RATE)),
    ]:
        direct_time = measure_best_time(partial(call_directly, name, *arguments))
        times = worker_time, direct_time, worker_time - direct_time
        rows.append([name, f"{seconds} s", *(f"{1000 * t / CALL_COUNT:.2f} ms" for t in times)])
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, compute_context():
        path = Path(directory, "model.py")
        path.write_text(SCRIPT)
        rows = [row for seconds in (2, 6, 15) for row in measure_overheads(path, seconds)]
    print_table(["Function", "Clip", "In the worker", "In this process", "Added"], rows)


if __name__ == "__main__":
    main()
