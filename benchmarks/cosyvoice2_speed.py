"""Times `cosyvoice2` against upstream's inference, for clips of 3 s, or 4 s with --full.

The weights are random, and the two ONNX models are stubs that take no time. Without --full,
each network does about a seventh of the released one's work. Needs the plugin's test extra, and
CosyVoice's code as its README describes.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from backend_comparison import Comparison, main

from tts_audit import Audio, Prompt, create
from tts_audit_cosyvoice2.source import CosyVoiceSource
from tts_audit_cosyvoice2.testing.random_model import ModelDimensions, write_model
from tts_audit_cosyvoice2.testing.upstream import UpstreamModel

TEXT = "Twelve bytes"  # A token each: about as many as such a clip has.
SMALL_DIMENSIONS = ModelDimensions(
    layers=3, encoder_blocks=1, encoder_mlp=16, middle_blocks=0, vocoder=192
)


def limit_token_count(token_count: int, sample: Callable[..., Any]) -> Callable[..., Any]:
    """Return `sample`, changed to stop after `token_count` tokens. A random model never stops."""

    def sample_with_limit(
        llm: Any, scores: torch.Tensor, tokens: list[int], *args: Any, **kwargs: Any
    ) -> Any:
        if len(tokens) == token_count:
            return torch.tensor(llm.speech_token_size)
        return sample(llm, scores, tokens, *args, **kwargs)

    return sample_with_limit


def build_comparison(directory: Path, is_full_size: bool) -> Comparison:
    dimensions, seconds = (ModelDimensions(), 4) if is_full_size else (SMALL_DIMENSIONS, 3)
    write_model(directory, dimensions, stop_token_bias=-100)
    with CosyVoiceSource.locate().import_context():
        from cosyvoice.llm.llm import Qwen2LM
    Qwen2LM.sampling_ids = limit_token_count(25 * seconds, Qwen2LM.sampling_ids)
    upstream = UpstreamModel(directory)

    def build_prompt(record_index: int) -> Prompt:
        samples = np.random.default_rng(record_index).normal(0, 0.1, 16_000 * seconds)
        return Prompt(TEXT, Audio(samples.astype(np.float32), 16_000), TEXT)

    return Comparison(
        create("backend", {"name": "cosyvoice2", "model": str(directory)}),
        lambda prompt, seeds: [upstream.speak(prompt, seed) for seed in seeds],
        build_prompt,
    )


if __name__ == "__main__":
    main(__doc__, build_comparison)
