"""Times `xtts` against upstream's inference, for generations of 40 tokens, or 100 with --full.

The weights are random, and biased to stop there. Upstream, like the backend, computes each
record's conditioning once.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from backend_comparison import Comparison, main

from tts_audit import Audio, Prompt, create, device
from tts_audit_xtts.backend import SAMPLING_OPTIONS
from tts_audit_xtts.limits import SAMPLE_RATE
from tts_audit_xtts.testing import load_upstream, write_model

SMALL_DIMENSIONS = {"layers": 6, "dim": 384, "width": 96}
RELEASE_DIMENSIONS = {"layers": 30, "dim": 1024, "width": 512}
WORDS = "we walked along the shore until the tide came in"


def build_comparison(directory: Path, is_full_size: bool) -> Comparison:
    dimensions, token_count = (RELEASE_DIMENSIONS, 100) if is_full_size else (SMALL_DIMENSIONS, 40)
    write_model(directory, **dimensions, token_range=range(token_count, token_count + 1))
    model = load_upstream(directory, dimensions["width"]).to(device())
    sampling = {key: model.config[key] for key in SAMPLING_OPTIONS}

    def build_prompt(record_index: int) -> Prompt:
        samples = np.random.default_rng(record_index).uniform(-0.3, 0.3, token_count * 1024)
        return Prompt(WORDS[record_index % 8 :], Audio(samples.astype(np.float32), SAMPLE_RATE), "")

    def run_upstream(prompt: Prompt, seeds: Sequence[int]) -> list[np.ndarray]:
        waveform = torch.tensor(prompt.reference.samples, device=device())[None]
        latents = model.get_gpt_cond_latents(
            waveform, SAMPLE_RATE, 30, model.config.gpt_cond_chunk_len
        )
        embedding, waveforms = model.get_speaker_embedding(waveform, SAMPLE_RATE), []
        for seed in seeds:
            torch.manual_seed(seed)
            waveforms.append(
                model.inference(prompt.text, "en", latents, embedding, **sampling)["wav"]
            )
        return waveforms

    return Comparison(
        create("backend", {"name": "xtts", "model": str(directory)}), run_upstream, build_prompt
    )


if __name__ == "__main__":
    main(__doc__, build_comparison)
