"""Backends that accept a LoRA adapter, and the resolution of an adapter's base model."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationInfo, model_validator

from tts_audit.api.component import InputPath, is_path_name, resolve_config_path
from tts_audit.api.hashing import compute_digest, content_hash
from tts_audit.api.text_files import read_json
from tts_audit.api.trainable import TrainableBackend, is_none

ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
ADAPTER_BASE_FILE = "adapter_base.json"
"""Saved with an adapter that tts-audit trained: its base's options and weights hash."""
BASE_OPTIONS = ("model", "checkpoint")


class AdaptableBackend(TrainableBackend):
    """A backend whose `load` and `load_for_training` pass their network to `merge_adapter`.

    Its options `model` and `checkpoint`, where it has them, name the adapter's base. `tuned` must
    drop the adapter, since `Trainee.save` writes weights into which it is merged.
    """

    adapter: InputPath | None = Field(None, exclude_if=is_none)
    """A PEFT directory with a LoRA adapter. Its base model is inferred if it is not given."""

    @model_validator(mode="before")
    @classmethod
    def _infer_base_options(cls, raw: Any, info: ValidationInfo) -> Any:
        if not isinstance(raw, Mapping):
            return raw

        def resolve_path(name: object) -> Path:
            return resolve_config_path(Path(str(name)), info)

        explicit = {key: raw[key] for key in BASE_OPTIONS if raw.get(key)}
        for key, name in explicit.items():
            if (resolve_path(name) / ADAPTER_CONFIG_FILE).is_file():
                raise ValueError(f"{name} is a LoRA adapter; give it as `adapter`, not as `{key}`")
        if not (raw.get("adapter") and (directory := resolve_path(raw["adapter"])).exists()):
            return raw
        find_adapter_weights(directory)
        base_file = directory / ADAPTER_BASE_FILE
        recorded = read_json(base_file) if base_file.is_file() else {}
        options = [key for key in BASE_OPTIONS if key in cls.model_fields]
        peft_base = read_json(directory / ADAPTER_CONFIG_FILE).get("base_model_name_or_path")
        if peft_base and options and not recorded:
            configured_base = str(explicit.get("checkpoint") or explicit.get("model") or peft_base)
            if _are_different_models(str(peft_base), configured_base, info):
                raise ValueError(
                    f"the adapter was trained on {peft_base}, not on {configured_base}; leave the "
                    "base out, and the adapter's own is used"
                )
            recorded = {} if explicit else {options[0]: peft_base}
        inferred = {key: recorded[key] for key in options if recorded.get(key) and key not in raw}
        for key, name in inferred.items():
            if (
                isinstance(name, str)
                and is_path_name(name, info)
                and not resolve_path(name).exists()
            ):
                raise ValueError(
                    f"the adapter was trained on {name}, which is not here; give that model as "
                    f"`{key}`"
                )
        return {**raw, **inferred}

    @property
    def unadapted(self) -> Self:
        """A copy of this backend without the adapter."""
        return self.model_copy(update={"adapter": None})

    def fingerprint(self) -> str:
        """Return `base_fingerprint`, combined with the hashes of the adapter's files."""
        base_fingerprint = self.unadapted.base_fingerprint()
        if not self.adapter:
            return base_fingerprint
        files = self.adapter / ADAPTER_CONFIG_FILE, find_adapter_weights(self.adapter)
        return compute_digest(base_fingerprint, [content_hash(file) for file in files])

    def base_fingerprint(self) -> str:
        """Return the fingerprint without an adapter. Override this instead of `fingerprint`."""
        return super().fingerprint()


def find_adapter_weights(directory: Path) -> Path:
    """Return the weights file of the PEFT adapter in `directory`, or raise `ValueError`."""
    files = [directory / name for name in ADAPTER_WEIGHT_FILES if (directory / name).is_file()]
    if not (files and (directory / ADAPTER_CONFIG_FILE).is_file()):
        raise ValueError(
            f"{directory} is not a PEFT directory; set `adapter` to the directory that contains "
            f"{ADAPTER_CONFIG_FILE} and {ADAPTER_WEIGHT_FILES[0]}, or give a merged model as "
            "`checkpoint`"
        )
    return files[0]


def _are_different_models(name: str, other_name: str, info: ValidationInfo) -> bool:
    """Return whether `name` and `other_name` are known to be different models.

    Mirrors and quantized copies of a hub model count as the same model.
    """
    if not (is_path_name(name, info) or is_path_name(other_name, info)):
        stems = {
            re.sub(r".*/|(-unsloth)?-bnb-\dbit$", "", item.lower()) for item in (name, other_name)
        }
        return len(stems) > 1
    first, second = (resolve_config_path(Path(item), info) for item in (name, other_name))
    both_exist = first != second and first.exists() and second.exists()
    return both_exist and content_hash(first) != content_hash(second)
