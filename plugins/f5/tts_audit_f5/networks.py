"""Builds upstream's networks and loads their weights. A missing tensor is an error."""

from pathlib import Path
from typing import Any

import torch
import yaml
from f5_tts.model import CFM, DiT
from f5_tts.model.utils import get_tokenizer
from vocos import Vocos
from vocos.feature_extractors import MelSpectrogramFeatures
from vocos.heads import ISTFTHead
from vocos.models import VocosBackbone

from tts_audit import InputError, read_checkpoint, read_text
from tts_audit_f5.files import Variant
from tts_audit_f5.variants import VARIANT_OPTIONS
from tts_audit_f5.weights import Weights

VOCOS_MODULE_CLASSES = {
    "feature_extractor": MelSpectrogramFeatures,
    "backbone": VocosBackbone,
    "head": ISTFTHead,
}
MAX_CONFIG_BYTES = 2**20


def load_flow(weights: Weights, vocabulary_path: Path, variant: Variant) -> CFM:
    """Return the flow model of `variant` with `weights`, whose shapes determine its dimensions."""
    try:
        token_ids, vocabulary_size = get_tokenizer(str(vocabulary_path), "custom")
    except (OSError, UnicodeError):
        raise InputError(
            f"{vocabulary_path} is not UTF-8 text. Set `vocab` to the trainer's vocab.txt.",
            "invalid_tokenizer",
        ) from None
    try:
        dimensions = _infer_dimensions(weights.state_dict)
    except KeyError as error:
        raise InputError(
            f"{weights.path} is missing the tensor {error}. Use a complete F5-TTS checkpoint. "
            "E2-TTS is not supported, and a PEFT directory belongs in `adapter`.",
            "checkpoint_mismatch",
        ) from None
    if dimensions["text_num_embeds"] != vocabulary_size:
        raise InputError(
            f"{weights.path} was trained with {dimensions['text_num_embeds']} text tokens, but "
            f"{vocabulary_path} lists {vocabulary_size}. Set `vocab` to the fine-tune's vocab.txt.",
            "vocabulary_mismatch",
        )
    with torch.random.fork_rng(devices=[]):
        flow = CFM(DiT(**dimensions, **VARIANT_OPTIONS[variant]), vocab_char_map=token_ids)
    _load_state_dict_strict(flow.transformer, weights.state_dict, weights.path)
    return flow


def load_vocoder(config_path: Path, weights_path: Path) -> Vocos:
    """Return the Vocos model that `config_path` describes, with the weights in `weights_path`.

    Only constructor arguments are read from the YAML. Vocos's own loader would import and call
    any class that the file names.
    """
    try:
        config = yaml.safe_load(read_text(config_path, MAX_CONFIG_BYTES))
        modules = {}
        for name, module_class in VOCOS_MODULE_CLASSES.items():
            if config[name]["class_path"] != f"{module_class.__module__}.{module_class.__name__}":
                raise ValueError(name)
            with torch.random.fork_rng(devices=[]):
                modules[name] = module_class(**config[name]["init_args"])
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{config_path} does not describe a Vocos model for mel spectrograms. Set `vocoder` "
            "to the one that F5-TTS uses, or remove the option.",
            "invalid_model_config",
        ) from None
    vocoder = Vocos(**modules)
    _load_state_dict_strict(vocoder, read_checkpoint(weights_path), weights_path)
    return vocoder


def _infer_dimensions(state_dict: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Return the constructor arguments of the DiT that has the shapes in `state_dict`."""

    def count_layers(prefix: str) -> int:
        suffixes = [key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)]
        return len({suffix.split(".")[0] for suffix in suffixes})

    attention_dim, dim = state_dict["transformer_blocks.0.attn.to_q.weight"].shape
    embedding_count, text_dim = state_dict["text_embed.text_embed.weight"].shape
    head_dim = 2 * len(state_dict["rotary_embed.inv_freq"])
    has_qk_norm = "transformer_blocks.0.attn.q_norm.weight" in state_dict
    return {
        "dim": dim,
        "depth": count_layers("transformer_blocks."),
        "heads": attention_dim // head_dim,
        "dim_head": head_dim,
        "ff_mult": len(state_dict["transformer_blocks.0.ff.ff.0.0.weight"]) / dim,
        "text_num_embeds": embedding_count - 1,
        "text_dim": text_dim,
        "conv_layers": count_layers("text_embed.text_blocks."),
        "qk_norm": "rms_norm" if has_qk_norm else None,
    }


def _load_state_dict_strict(
    module: torch.nn.Module, state_dict: dict[str, torch.Tensor], source_path: Path
) -> None:
    try:
        module.load_state_dict(state_dict)
    except (RuntimeError, TypeError) as error:
        # Torch's first line is a heading. The second, if present, names the keys.
        cause = str(error).splitlines()[:2][-1].strip()[:200]
        raise InputError(
            f"{source_path} does not match the model ({cause}). Use a complete checkpoint.",
            "checkpoint_mismatch",
        ) from None
