"""LoRA for any trainee, on peft."""

import json
import re
from pathlib import Path

from peft import LoraConfig, PeftModel, get_peft_model_state_dict
from safetensors.torch import save_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from tts_audit.api.adaptable import ADAPTER_BASE_FILE, ADAPTER_WEIGHT_FILES, BASE_OPTIONS
from tts_audit.api.backend import Backend
from tts_audit.api.errors import InputError, suggest_name
from tts_audit.api.trainable import Lora, Trainee
from tts_audit.toolkit.adapters import compute_layers_hash

LINEAR_TYPES = nn.Linear, Conv1D
ADAPTABLE_TYPES = *LINEAR_TYPES, nn.Conv1d, nn.Embedding


class Adapter:
    """Freezes the module of `trainee`, and adds the trainable low-rank matrices of `lora`."""

    def __init__(self, trainee: Trainee, lora: Lora) -> None:
        self._layers = _select_layers(trainee, lora)
        self._base_hash = compute_layers_hash(trainee.module, self._layers)
        self._config = LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha or lora.rank,  # type: ignore[arg-type]
            lora_dropout=lora.dropout,
            target_modules="|".join(map(re.escape, self._layers)),
            fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in self._layers.values()),
        )
        self._peft_model = PeftModel(trainee.module, self._config)

    def save(self, directory: Path, base: Backend) -> None:
        """Write the adapter to `directory` in PEFT's format, with a record of its `base`."""
        tensors = get_peft_model_state_dict(self._peft_model, save_embedding_layers=False)
        save_file(tensors, directory / ADAPTER_WEIGHT_FILES[0], {"format": "pt"})
        options = {key: value for key, value in base.to_config().items() if key in BASE_OPTIONS}
        (directory / ADAPTER_BASE_FILE).write_text(json.dumps({**options, "hash": self._base_hash}))
        names = (name for name in reversed(options.values()) if isinstance(name, str))
        self._config.base_model_name_or_path = next(names, None)
        self._config.target_modules = list(self._layers)
        self._config.save_pretrained(str(directory))


def _select_layers(trainee: Trainee, lora: Lora) -> dict[str, nn.Module]:
    """Return the layers to adapt: `lora.layers`, else the trainee's, else all linear ones."""
    candidates = {
        name: module
        for name, module in trainee.module.named_modules()
        if isinstance(module, ADAPTABLE_TYPES)
    }

    def find_by_suffix(suffix: str) -> dict[str, nn.Module]:
        return {
            name: layer for name, layer in candidates.items() if f".{name}".endswith(f".{suffix}")
        }

    for suffix in lora.layers:
        if not find_by_suffix(suffix):
            hint = suggest_name(suffix, sorted({name.rpartition(".")[2] for name in candidates}))
            raise InputError(
                f"finetune.lora.layers: the model has no layer {suffix!r}; {hint}", "unknown_layer"
            )
    suffixes = lora.layers or trainee.lora_layers
    selected = {
        name: layer for suffix in suffixes for name, layer in find_by_suffix(suffix).items()
    }
    if not suffixes:
        selected = {
            name: layer for name, layer in candidates.items() if isinstance(layer, LINEAR_TYPES)
        }
    if not selected:
        raise InputError(
            "finetune.lora: the model has no layer to adapt by default; set `layers`",
            "unknown_layer",
        )
    return selected
