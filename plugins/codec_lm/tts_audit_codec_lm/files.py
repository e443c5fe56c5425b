"""Locates the files that transformers' `save_pretrained` and `Trainer` write."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tts_audit import InputError, compute_digest, content_hash, fetch_model, read_text

CONFIG_FILE = "config.json"
TOKENIZER_FILE = "tokenizer.json"
SAFETENSORS_PATTERNS = ("model*.safetensors*", "transformers*.safetensors*")
WEIGHTS_PATTERNS = (*SAFETENSORS_PATTERNS, "pytorch_model*.bin*")
AUXILIARY_PATTERNS = (
    "tokenizer*.json",
    "special_tokens_map.json",
    "*processor_config.json",
    "*.jinja",
)
"""The files that upstream needs next to the weights."""
UNSAFE_KEY_SUFFIXES = ("auto_map", "_implementation", "_implementation_internal")
"""Config keys with these suffixes can name remote code."""
MAX_JSON_BYTES = 2**27


@dataclass(frozen=True)
class ModelFiles:
    weights_directory: Path
    tokenizer_directory: Path

    @classmethod
    def locate(cls, model: str, checkpoint: Path | None) -> Self:
        """Return the directories of `checkpoint`, or of `model` if `checkpoint` is None.

        A trainer's checkpoint often has no tokenizer. The tokenizer of `model` is used then.
        """
        weights_directory = checkpoint or fetch_model(model, [CONFIG_FILE, *SAFETENSORS_PATTERNS])
        has_config = (weights_directory / CONFIG_FILE).is_file()
        if not (has_config and _glob_sorted(weights_directory, WEIGHTS_PATTERNS)):
            raise InputError(
                f"{weights_directory} contains no {CONFIG_FILE} with weights. Use a directory "
                "that `save_pretrained` wrote, such as the trainer's checkpoint-60.",
                "missing_model_file",
            )
        if checkpoint and (checkpoint / TOKENIZER_FILE).is_file():
            tokenizer_directory = checkpoint
        else:
            tokenizer_directory = fetch_model(model, AUXILIARY_PATTERNS)
        if not (tokenizer_directory / TOKENIZER_FILE).is_file():
            raise InputError(
                f"{model} has no {TOKENIZER_FILE}. Set `model` to the complete release, and "
                "`checkpoint` to the trainer's directory.",
                "missing_model_file",
            )
        return cls(weights_directory, tokenizer_directory)

    def compute_fingerprint(self) -> str:
        """Return a digest of the content of the config, the weights and the tokenizer."""
        paths = _glob_sorted(self.weights_directory, (CONFIG_FILE, *WEIGHTS_PATTERNS))
        paths.append(self.tokenizer_directory / TOKENIZER_FILE)
        return compute_digest([content_hash(path) for path in paths])

    def list_auxiliary_files(self) -> list[Path]:
        """Return the tokenizer and processor files that a saved fine-tune needs."""
        return _glob_sorted(self.tokenizer_directory, AUXILIARY_PATTERNS)


def read_sanitized_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, without the keys that end in `UNSAFE_KEY_SUFFIXES`."""

    def drop_unsafe_keys(items: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in items.items() if not key.endswith(UNSAFE_KEY_SUFFIXES)}

    try:
        return dict(json.loads(read_text(path, MAX_JSON_BYTES), object_hook=drop_unsafe_keys))
    except (TypeError, ValueError):
        raise InputError(f"{path} is not a JSON object. Copy it again.", "invalid_json") from None


def read_trainer_progress(directory: Path | None) -> dict[str, Any]:
    """Return the "step" and "epoch" in the trainer_state.json of `directory`, where present."""
    if not directory:
        return {}
    path = directory / "trainer_state.json"
    if not path.is_file():
        return {}
    state = read_sanitized_json(path)
    progress = {"step": state.get("global_step"), "epoch": state.get("epoch")}
    return {name: value for name, value in progress.items() if isinstance(value, int | float)}


def _glob_sorted(directory: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for pattern in patterns for path in directory.glob(pattern))
