"""Reads checkpoints without upstream's loader, which rewrites the release's file in place."""

from pathlib import Path
from typing import Any

import torch

from tts_audit import InputError, read_checkpoint

PICKLED_CONFIG_CLASSES = (
    "TTS.config.shared_configs.BaseDatasetConfig",
    "TTS.tts.configs.xtts_config.XttsArgs",
    "TTS.tts.configs.xtts_config.XttsAudioConfig",
    "TTS.tts.configs.xtts_config.XttsConfig",
    "TTS.tts.models.xtts.XttsArgs",
    "TTS.tts.models.xtts.XttsAudioConfig",
)
# The trainer's own modules, and the aliases of weights that upstream's inference setup adds.
IGNORED_KEY_PREFIXES = ("dvae.", "torch_mel_spectrogram_", "gpt.gpt_inference.", "gpt.gpt.wte.")


def read_xtts_checkpoint(path: Path) -> dict[str, Any]:
    """Return the checkpoint in `path`, without constructing its pickled config objects."""
    checkpoint = read_checkpoint(path, ignored=PICKLED_CONFIG_CLASSES)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("model"), dict):
        raise InputError(
            f"{path} is not an XTTS checkpoint. Use model.pth or best_model.pth.",
            "invalid_checkpoint",
        )
    return checkpoint


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """Return the state dict of upstream's `Xtts` in `path`, a release or a trainer's checkpoint."""
    saved_state = read_xtts_checkpoint(path)["model"]
    state_dict = {key.removeprefix("xtts."): value for key, value in saved_state.items()}
    return {
        key: value for key, value in state_dict.items() if not key.startswith(IGNORED_KEY_PREFIXES)
    }
