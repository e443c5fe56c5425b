"""Reads a checkpoint, and separates its online weights from its EMA weights."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch

from tts_audit import InputError, read_checkpoint


@dataclass(frozen=True)
class Weights:
    path: Path
    kind: str
    """Either "online" or "ema"."""
    state_dict: dict[str, torch.Tensor]
    """The state of the DiT."""
    update_count: int | None


def read_weights(path: Path, requested_kind: str | None) -> Weights:
    """Return the weight set `requested_kind` in `path`. None prefers "online" to "ema"."""
    checkpoint = read_checkpoint(path)
    if not isinstance(checkpoint, dict):
        checkpoint = {}
    sections = [
        checkpoint,
        checkpoint.get("ema_model_state_dict", {}),
        checkpoint.get("model_state_dict", {}),
    ]
    state_dicts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for section in sections:
        for key, tensor in section.items():
            # Classify by key prefix: a pruned file stores either set in "ema_model_state_dict".
            prefix, separator, name = str(key).partition("transformer.")
            if separator:
                state_dicts["ema" if "ema_model." in prefix else "online"][name] = tensor
    if not state_dicts:
        raise InputError(
            f"{path} contains no F5-TTS weights. Use the trainer's model_last.pt.",
            "invalid_checkpoint",
        )
    kind = requested_kind or ("online" if "online" in state_dicts else "ema")
    if kind not in state_dicts:
        raise InputError(
            f"{path} contains no {kind} weights. Remove `weights`, or use the trainer's "
            "model_last.pt, which contains both sets.",
            "missing_weight_set",
        )
    update_count = checkpoint.get("update")
    if not isinstance(update_count, int):
        update_count = None
    return Weights(path, kind, state_dicts[kind], update_count)
