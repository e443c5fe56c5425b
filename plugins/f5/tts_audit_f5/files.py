"""Locates the files of the released model and of the official trainer."""

import re
from pathlib import Path
from typing import Literal

from tts_audit import InputError, fetch_model

Variant = Literal["F5TTS_v1_Base", "F5TTS_Base"]

RELEASE_STEMS = {"F5TTS_v1_Base": "model_1250000", "F5TTS_Base": "model_1200000"}
"""The name of each variant's released weights file, without its suffix."""
FINETUNED_WEIGHTS_FILE = "model_last.safetensors"
VOCABULARY_FILE = "vocab.txt"
VOCODER_FILES = ("config.yaml", "pytorch_model.bin")


def resolve_checkpoint(path: Path) -> Path:
    """Return `path` if it is a file, or else the file in it that the trainer would resume from."""
    if path.is_file():
        if path.name.startswith("pretrained_"):
            raise ValueError(
                f"{path.name} is the trainer's copy of the base model, not a fine-tune; "
                "specify model_last.pt or its directory"
            )
        return path
    priorities = {}
    for file in sorted(path.iterdir()):
        if match := re.fullmatch(r"model_(\d+|last)\.(pt|safetensors)", file.name):
            update_count = float("inf") if match[1] == "last" else float(match[1])
            # Older trainers copy the base model under its release name, with the highest count.
            is_finetune = file.stem not in RELEASE_STEMS.values()
            priorities[file] = is_finetune, update_count
    if not priorities:
        raise ValueError(f"{path} contains no model_last.pt or model_<update>.pt; specify the file")
    return max(priorities, key=lambda file: priorities[file])


def detect_base_variant(checkpoint: Path) -> str | None:
    """Return the variant that the trainer copied next to `checkpoint`, or None if it is unclear."""
    sibling_files = set(checkpoint.parent.glob("*model_*")) - {checkpoint}
    sibling_stems = {file.stem.removeprefix("pretrained_") for file in sibling_files}
    variants = [variant for variant, stem in RELEASE_STEMS.items() if stem in sibling_stems]
    return variants[0] if len(variants) == 1 else None


def fetch_release_file(model: str, variant: Variant, filename: str) -> Path:
    """Return the local path of `filename` in the release `model`.

    A local `model` can be the whole repository or only the subdirectory of `variant`.
    """
    directory = fetch_model(model, [f"{variant}/{filename}"])
    for path in (directory / variant / filename, directory / filename):
        if path.is_file():
            return path
    raise InputError(
        f"The model {model} has no {variant}/{filename}. Set `model` to a release, `checkpoint` "
        "to a fine-tune's weights and `vocab` to its vocabulary.",
        "missing_model_file",
    )


def fetch_vocoder_files(vocoder: str) -> list[Path]:
    """Return the local paths of the config and the weights of the Vocos model `vocoder`."""
    paths = [fetch_model(vocoder, VOCODER_FILES) / filename for filename in VOCODER_FILES]
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"The vocoder {vocoder} has no {path.name}. Set `vocoder` to a Vocos model.",
                "missing_model_file",
            )
    return paths
