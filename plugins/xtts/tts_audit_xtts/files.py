"""Locates the files of the released model and of the official trainer, and reads `config.json`."""

import re
from pathlib import Path

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from tts_audit import InputError, fetch_model, read_text

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.pth"
VOCABULARY_FILE = "vocab.json"
CODEC_FILE = "dvae.pth"
MEL_STATS_FILE = "mel_stats.pth"
TRAINING_FILES = (CODEC_FILE, MEL_STATS_FILE)
"""The files that only fine-tuning needs."""
MAX_CONFIG_BYTES = 2**24


class ModelDimensions(BaseModel):
    gpt_layers: PositiveInt
    gpt_n_model_channels: PositiveInt
    gpt_n_heads: PositiveInt
    gpt_max_audio_tokens: PositiveInt
    gpt_max_text_tokens: PositiveInt
    decoder_input_dim: PositiveInt


class ModelConfig(BaseModel):
    """The numeric fields of `config.json`. The others can name files and URLs, and are ignored.

    The field names are part of the backend's fingerprint.
    """

    sizes: ModelDimensions = Field(alias="model_args")
    temperature: PositiveFloat
    repetition_penalty: PositiveFloat
    top_k: NonNegativeInt
    top_p: float = Field(gt=0, le=1)
    gpt_cond_len: PositiveInt
    gpt_cond_chunk_len: PositiveInt
    max_ref_len: PositiveInt
    sound_norm_refs: bool


def read_config(path: Path) -> ModelConfig:
    """Return the validated config in `path`. Raise `InputError` with the first invalid field."""
    try:
        return ModelConfig.model_validate_json(read_text(path, MAX_CONFIG_BYTES))
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = " ".join([*map(str, first_error["loc"]), first_error["msg"].lower()])
        raise InputError(
            f"{path} is not an XTTS-v2 config ({cause}). Use the release's {CONFIG_FILE}.",
            "invalid_model_config",
        ) from None


def fetch_release_file(model: str, filename: str) -> Path:
    """Return the local path of `filename` in the release `model`."""
    path = fetch_model(model, [filename]) / filename
    if not path.is_file():
        raise InputError(
            f"The model {model} has no {filename}. Set `model` to a complete XTTS-v2 release, and "
            "`checkpoint` to the trainer's run directory.",
            "missing_model_file",
        )
    return path


def find_periodic_checkpoints(directory: Path) -> dict[int, Path]:
    """Return the `checkpoint_<step>.pth` files in `directory`, by step."""
    checkpoints = {}
    for file in directory.iterdir():
        if match := re.fullmatch(r"checkpoint_(\d+)\.pth", file.name):
            checkpoints[int(match[1])] = file
    return checkpoints


def resolve_checkpoint(path: Path) -> Path:
    """Return `path` if it is a file, or else the file in it that upstream's demo would serve."""
    if path.is_file():
        return path
    checkpoints = find_periodic_checkpoints(path)
    latest_first = [checkpoints[step] for step in sorted(checkpoints, reverse=True)]
    for file in (path / "best_model.pth", *latest_first, path / WEIGHTS_FILE):
        if file.is_file():
            return file
    raise ValueError(
        f"{path} contains no best_model.pth, checkpoint_<step>.pth or model.pth; "
        "specify the directory of one run, or the file"
    )
