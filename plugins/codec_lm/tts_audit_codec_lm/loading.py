"""Loads models with transformers' classes. A missing or unexpected tensor is an error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import CONFIG_MAPPING
from transformers.utils import logging

from tts_audit import InputError
from tts_audit_codec_lm.files import CONFIG_FILE, TOKENIZER_FILE, read_sanitized_json


def load_network(model_class: Any, directory: Path, model_types: Sequence[str]) -> Any:
    """Return the float32 model in `directory`, whose type must be one of `model_types`."""
    config_dict = read_sanitized_json(directory / CONFIG_FILE)
    model_type = str(config_dict.get("model_type"))
    if model_type not in model_types:
        raise InputError(
            f"{directory} contains a model of type {model_type!r}, but this backend supports "
            f"{' or '.join(model_types)}. Check the backend's `name`.",
            "wrong_model_type",
        )
    if config_dict.get("quantization_config"):
        raise InputError(
            f"{directory} is quantized. Use a model with 16-bit or 32-bit weights.",
            "quantized_model",
        )
    try:
        with suppress_transformers_logging(), torch.random.fork_rng(devices=[]):
            network, loading_info = model_class.from_pretrained(
                directory,
                config=CONFIG_MAPPING[model_type].from_dict(config_dict),
                dtype=torch.float32,
                attn_implementation="sdpa",
                trust_remote_code=False,
                ignore_mismatched_sizes=True,  # Mismatches are rejected below.
                output_loading_info=True,
            )
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{directory} can't be loaded ({cause}). Copy it again.", "unreadable_checkpoint"
        ) from None
    for kind in ("missing", "unexpected", "mismatched"):
        if keys := sorted(loading_info[f"{kind}_keys"]):
            raise InputError(
                f"{directory} has {len(keys)} {kind} tensors, such as {keys[0]}. Use a complete "
                "merged model, or set `adapter` to a PEFT directory.",
                "checkpoint_mismatch",
            )
    return network


def load_tokenizer(directory: Path) -> Tokenizer:
    """Return the tokenizer in `directory`, without padding or truncation."""
    try:
        tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
    except Exception:  # The library raises no more specific type.
        raise InputError(
            f"{directory / TOKENIZER_FILE} is corrupt. Copy it again.", "invalid_tokenizer"
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # Encode control tokens in a transcript as text.
    return tokenizer


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Disable transformers' warnings and progress bars within the context."""
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
