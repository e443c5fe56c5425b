"""Times `f5` against upstream's inference, for clips of 2 s, or 4 s with --full.

The weights are random. Upstream's time excludes file handling and trimming the reference.
"""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from backend_comparison import Comparison, main
from f5_tts.infer import utils_infer as infer
from f5_tts.model import DiT

from tts_audit import Audio, Prompt, create, device
from tts_audit_f5.limits import SAMPLE_RATE
from tts_audit_f5.testing import RELEASE_DIMENSIONS, write_model, write_vocoder

SMALL_DIMENSIONS = {
    "dim": 128,
    "depth": 2,
    "heads": 2,
    "dim_head": 64,
    "text_dim": 64,
    "conv_layers": 2,
}
TEXT = "The quick brown fox jumps over the lazy dog near the river."
TRAILING_SILENCE_SAMPLES = 1197
"""The samples of silence that upstream's trimming leaves at the end."""


def build_comparison(directory: Path, is_full_size: bool) -> Comparison:
    dimensions, seconds = (RELEASE_DIMENSIONS, 4) if is_full_size else (SMALL_DIMENSIONS, 2)
    weights = write_model(directory, dimensions)
    vocos = directory / "vocos"
    device_name = str(device())
    write_vocoder(vocos, *((512, 8) if is_full_size else (64, 2)))
    with contextlib.redirect_stdout(io.StringIO()):
        model = infer.load_model(
            DiT, {**dimensions, "ff_mult": 2}, str(weights), device=device_name
        )
        vocoder = infer.load_vocoder(is_local=True, local_path=str(vocos), device=device_name)

    def build_prompt(record_index: int) -> Prompt:
        samples = np.random.default_rng(record_index).normal(0, 0.15, seconds * SAMPLE_RATE)
        return Prompt(TEXT, Audio(samples.astype(np.float32), SAMPLE_RATE), TEXT)

    def run_upstream(prompt: Prompt, seeds: Sequence[int]) -> list[np.ndarray]:
        reference = (
            torch.tensor(np.pad(prompt.reference.samples, (0, TRAILING_SILENCE_SAMPLES)))[None],
            SAMPLE_RATE,
        )
        waveforms = []
        for seed in seeds:
            torch.manual_seed(seed)
            batches = infer.infer_batch_process(
                reference, f"{TEXT} ", [TEXT], model, vocoder, progress=None, device=device_name
            )
            waveforms.append(next(batches)[0])
        return waveforms

    spec = {"name": "f5", "model": str(directory), "vocoder": str(vocos)}
    return Comparison(create("backend", spec), run_upstream, build_prompt)


if __name__ == "__main__":
    main(__doc__, build_comparison)
