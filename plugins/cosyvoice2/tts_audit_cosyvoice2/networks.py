"""Loads upstream's networks and text tokenizer. A missing or unexpected tensor is an error."""

from functools import partial
from pathlib import Path
from typing import Any

from cosyvoice.llm.llm import Qwen2Encoder
from cosyvoice.tokenizer.tokenizer import get_qwen_tokenizer
from torch import nn
from transformers import Qwen2Config, Qwen2ForCausalLM
from transformers.initialization import no_init_weights

from tts_audit import InputError, device, read_json
from tts_audit_cosyvoice2.config import build_from_config
from tts_audit_cosyvoice2.files import CONFIG_FILE, QWEN_DIRECTORY, read_weights

QWEN_CONFIG_KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "hidden_act"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "attention_dropout"),
    *("max_position_embeddings", "rope_theta", "rope_scaling", "rope_parameters"),
    *("rms_norm_eps", "tie_word_embeddings", "pad_token_id"),
)
"""The keys that are read from Qwen's config. Others can name remote code or lower the precision."""


def load_network(directory: Path, network_name: str, weights_path: Path) -> Any:
    """Return `network_name` of the model in `directory` with `weights_path`, in eval mode."""
    build_encoder = partial(_build_uninitialized_encoder, directory / QWEN_DIRECTORY)
    extra_constructors = {"!new:cosyvoice.llm.llm.Qwen2Encoder": build_encoder}
    network = build_from_config(directory / CONFIG_FILE, network_name, extra_constructors)
    try:
        network.load_state_dict(read_weights(weights_path))
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{weights_path} does not match the {network_name} of {directory} ({cause}). "
            "Set `model` to the model that it was fine-tuned from.",
            "checkpoint_mismatch",
        ) from error
    return network.to(device()).eval()


def load_tokenizer(directory: Path) -> Any:
    """Return the text tokenizer of the model in `directory`. Reject configs with custom code."""
    qwen_directory = directory / QWEN_DIRECTORY
    for filename in "config.json", "tokenizer_config.json":
        path = qwen_directory / filename
        if "auto_map" in read_json(path):
            raise InputError(
                f"{path} names custom code in `auto_map`. Use the released file.", "custom_code"
            )
    try:
        # Bypass upstream's cache, which would be stale after the files change.
        return get_qwen_tokenizer.__wrapped__(str(qwen_directory), skip_special_tokens=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{qwen_directory} has no complete tokenizer. Copy it again.", "invalid_tokenizer"
        ) from error


def _build_uninitialized_encoder(directory: Path) -> nn.Module:
    """Return a `Qwen2Encoder` for the config in `directory`, with uninitialized weights.

    Upstream's constructor would load 1 GB of bfloat16 weights, all of which llm.pt replaces.
    """
    config = read_json(directory / "config.json")
    arguments = {key: config[key] for key in QWEN_CONFIG_KEYS if key in config}
    with no_init_weights():
        qwen = Qwen2ForCausalLM(Qwen2Config(**arguments))
    qwen.tie_weights()
    # The logits over the text vocabulary are unused, so give `lm_head` an empty input.
    qwen.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :0])
    encoder = Qwen2Encoder.__new__(Qwen2Encoder)
    nn.Module.__init__(encoder)
    encoder.model = qwen
    return encoder
