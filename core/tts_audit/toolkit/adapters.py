"""Merges a PEFT adapter into a network. Unlike peft, it raises if a weight does not load."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tts_audit.api.adaptable import ADAPTER_BASE_FILE, ADAPTER_CONFIG_FILE, find_adapter_weights
from tts_audit.api.errors import InputError
from tts_audit.api.hashing import compute_digest, content_hash
from tts_audit.api.text_files import read_json
from tts_audit.toolkit.checkpoints import read_checkpoint

if TYPE_CHECKING:
    from torch.nn import Module

Network = TypeVar("Network", bound="Module")
PEFT_KEY_PREFIX = "base_model.model."


def merge_adapter(network: Network, adapter_directory: Path | None) -> Network:
    """Merge the LoRA adapter in `adapter_directory` into `network`, in place, and return it.

    The adapter is applied to the one submodule that has all its layers. If `adapter_directory` is
    None, `network` is unchanged. Raises `InputError` if the adapter does not match the network.
    """
    if adapter_directory is None:
        return network
    import torch
    from peft import LoraConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict

    def make_mismatch_error(cause: str) -> InputError:
        return InputError(
            f"The adapter {adapter_directory} does not fit this model: {cause}. Give the base "
            "that it was trained on, or copy the adapter again.",
            "adapter_mismatch",
        )

    settings = read_json(adapter_directory / ADAPTER_CONFIG_FILE)
    # `megatron_config` would import any module that the file names.
    if settings.get("peft_type") != "LORA" or settings.get("megatron_config"):
        raise InputError(
            f"{adapter_directory} is not a plain LoRA adapter. Merge it, and audit the result.",
            "unsupported_adapter",
        )
    tensors = read_checkpoint(find_adapter_weights(adapter_directory))
    layers = {
        key.removeprefix(PEFT_KEY_PREFIX).partition(".lora_")[0]
        for key in tensors
        if ".lora_" in key
    }
    submodules = [
        submodule
        for submodule in network.modules()
        if layers <= dict(submodule.named_modules()).keys()
    ]
    if not layers or len(submodules) != 1:
        raise make_mismatch_error(
            f"no single submodule has layers such as {min(layers, default='its own')}"
        )
    base_file = adapter_directory / ADAPTER_BASE_FILE
    base_info = read_json(base_file) if base_file.is_file() else None
    if base_info and base_info.get("hash") != compute_layers_hash(submodules[0], layers):
        raise make_mismatch_error("it was trained on other weights")

    trainable = {name: parameter.requires_grad for name, parameter in network.named_parameters()}
    training_modes = {module: module.training for module in network.modules()}
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            peft_model = PeftModel(
                submodules[0], LoraConfig.from_pretrained(str(adapter_directory))
            )
            _, unexpected_keys = set_peft_model_state_dict(peft_model, tensors)  # type: ignore[attr-defined]
            expected_tensors = get_peft_model_state_dict(peft_model, save_embedding_layers=False)
            if unloaded_keys := [
                *unexpected_keys,
                *sorted(expected_tensors.keys() - tensors.keys()),
            ]:
                raise make_mismatch_error(
                    f"{len(unloaded_keys)} of its weights did not load, such as {unloaded_keys[0]}"
                )
            peft_model.merge_and_unload(safe_merge=True)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise make_mismatch_error(" ".join(str(error).split())[:250]) from None
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(trainable.get(name, True))
    for module in network.modules():
        module.training = training_modes.get(module, network.training)
    return network


def compute_layers_hash(network: "Module", layers: Iterable[str]) -> str:
    """Return a hash of the first 4,096 weights of each of the `layers` of `network`.

    They are rounded to bfloat16, so that a half-precision copy has the same hash.
    """
    prefixes = (network.get_parameter(f"{name}.weight").flatten()[:4096] for name in sorted(layers))
    rounded = (prefix.detach().bfloat16().float().cpu().numpy() for prefix in prefixes)
    return compute_digest([content_hash(values.tobytes()) for values in rounded])
