"""Locates and strictly loads models in the format of transformers."""

from pathlib import Path
from typing import Any

from tts_audit import InputError, content_hash, device, fetch_model

NETWORK_PATTERNS = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
TOKENIZER_PATTERNS = [
    "*token*.json",
    "vocab.json",
    "merges.txt",
    "normalizer.json",
    "generation_config.json",
]
# WavLM's official repositories have only this file. transformers reads only tensors from it.
PICKLED_WEIGHTS_FILE = "pytorch_model.bin"


def fetch_model_files(model: str, with_tokenizer: bool = False) -> list[Path]:
    """Return the sorted files of `model`, a hub name or a directory, downloading them if needed."""
    patterns = [*NETWORK_PATTERNS, *(TOKENIZER_PATTERNS if with_tokenizer else [])]
    directory = fetch_model(model, patterns)
    if not any(directory.glob("model*.safetensors")):
        patterns.append(PICKLED_WEIGHTS_FILE)
        directory = fetch_model(model, patterns)
    if not (files := sorted(path for pattern in patterns for path in directory.glob(pattern))):
        raise InputError(
            f"Can't load {model}: it contains no model files. Check the option `model`.",
            "invalid_model",
        )
    return files


def hash_model_files(model: str, with_tokenizer: bool = False) -> list[str]:
    """Return the content hash of each file of `model`."""
    return [content_hash(path) for path in fetch_model_files(model, with_tokenizer)]


def load_pretrained(
    network_class: Any, processor_class: Any, model: str, with_tokenizer: bool = False
) -> tuple[Any, Any]:
    """Return the network of `model`, on the device in evaluation mode, and its processor.

    Raise `InputError` if the files cannot be loaded or if weights are missing.
    """
    import torch
    from transformers.utils import logging

    # Missing weights are checked below, and the other warnings are not meant for users.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    directory = fetch_model_files(model, with_tokenizer)[0].parent
    try:
        # Initialization consumes random numbers, and must leave the global RNG state unchanged.
        with torch.random.fork_rng(devices=[]):
            network, loading_info = network_class.from_pretrained(
                directory, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
        processor = processor_class.from_pretrained(directory, trust_remote_code=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Can't load {model} ({cause}). Check the option `model`.", "invalid_model"
        ) from error
    # `masked_spec_embed` is used only in training, and released checkpoints omit it.
    missing_keys = [key for key in loading_info["missing_keys"] if "masked_spec_embed" not in key]
    if missing_keys:
        raise InputError(
            f"Can't load {model}: it lacks {len(missing_keys)} weights, "
            f"such as {min(missing_keys)}. Check the option `model`.",
            "invalid_model",
        )
    return network.to(device()).eval(), processor
