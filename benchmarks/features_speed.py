"""Times WavLM-large and DTW for a 4 s generation, against one clip at a time with librosa.

The weights are random. It is meant for a GPU.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import librosa
import numpy as np
import torch
from common import get_device_name, measure_best_time, print_table, write_wavlm

import tts_audit
from tts_audit.runtime.thread_pool import map_in_threads

BATCH_COUNT, RECORD_COUNT, REPEATS = (16, 8, 10) if torch.cuda.is_available() else (2, 1, 4)
with tempfile.TemporaryDirectory() as directory:
    model = write_wavlm(Path(directory))
    encoder = tts_audit.create("extractor", {"name": "wavlm", "model": directory}).load()
model.to(tts_audit.device())
noise = np.random.default_rng(0).normal(0, 0.1, (RECORD_COUNT * REPEATS, 64_000)).astype(np.float32)
clips = [tts_audit.Audio(row, 16_000) for row in noise]
aligner = tts_audit.create("aligner", "dtw")
original = encoder(clips[:1])[0].float()


def compare_clips(clips: list[tts_audit.Audio]) -> None:
    features = encoder(clips)
    for start in range(0, len(clips), REPEATS):
        aligner.align(original, features[start : start + REPEATS])


@torch.inference_mode()
def run_baseline() -> None:
    states = model(torch.tensor(noise[1:2], device=model.device), output_hidden_states=True)
    for a, b in zip(original.cpu().numpy(), states.hidden_states[1:], strict=True):
        librosa.sequence.dtw(a.T, b[0].cpu().numpy().T, metric="cosine")


def time_per_generation(map_batches: Callable) -> float:
    seconds = measure_best_time(lambda: list(map_batches(compare_clips, [clips] * BATCH_COUNT)), 2)
    return seconds / (BATCH_COUNT * len(clips))


baseline_seconds = measure_best_time(run_baseline)
times = {
    "in threads, as in an audit": time_per_generation(map_in_threads),
    "batch by batch": time_per_generation(map),
}
print_table(
    ["Device", "tts-audit", "ms", "One at a time, ms", "Times as fast"],
    (
        [
            get_device_name(),
            mode,
            f"{1000 * seconds:.2f}",
            f"{1000 * baseline_seconds:.0f}",
            f"{baseline_seconds / seconds:.1f}",
        ]
        for mode, seconds in times.items()
    ),
)
