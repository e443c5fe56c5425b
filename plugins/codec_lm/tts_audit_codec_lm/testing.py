"""Test helpers that write upstream's networks with random weights, in the release's layout."""

import json
from pathlib import Path
from typing import Any

import torch
from snac import SNAC
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    CsmConfig,
    CsmForConditionalGeneration,
    LlamaConfig,
    LlamaForCausalLM,
    MimiConfig,
    MimiModel,
)

from tts_audit_codec_lm.depth_decoder import BOS_TOKEN, EOS_TOKEN
from tts_audit_codec_lm.files import CONFIG_FILE, TOKENIZER_FILE
from tts_audit_codec_lm.loading import suppress_transformers_logging
from tts_audit_codec_lm.orpheus import SPEECH_SUFFIX_TOKENS

TINY_DIMENSIONS = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
TINY_SNAC_DIMENSIONS = {"encoder_dim": 2, "decoder_dim": 32}
LLAMA_3_ROPE_PARAMETERS = {
    "rope_type": "llama3",
    "rope_theta": 500_000,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}


@torch.no_grad()
def build_tiny_mimi(codebook_count: int = 3, codebook_size: int = 4) -> MimiModel:
    """Return a small Mimi. With few codebook entries, a random CSM often samples the EOS frame."""
    torch.manual_seed(0)
    dimensions: dict[str, Any] = TINY_DIMENSIONS | {
        "num_hidden_layers": 1,
        "num_filters": 2,
        "upsample_groups": 32,
    }
    mimi = MimiModel(
        MimiConfig(
            **dimensions,
            num_quantizers=codebook_count,
            codebook_size=codebook_size,
            codebook_dim=8,
            vector_quantization_hidden_dimension=8,
        )
    )
    for name, buffer in mimi.named_buffers():
        if name.endswith("embed_sum"):
            buffer.copy_(torch.nn.functional.normalize(torch.randn_like(buffer)))
    return mimi


def write_csm(
    directory: Path,
    mimi: MimiModel,
    dimensions: dict[str, Any] = TINY_DIMENSIONS,
    depth_dimensions: dict[str, Any] = TINY_DIMENSIONS,
) -> None:
    """Write a CSM with the codec `mimi` and a byte-level tokenizer into `directory`."""
    bos_id, _, audio_id, audio_eos_id = _write_tokenizer(
        directory, [BOS_TOKEN, EOS_TOKEN, "<|AUDIO|>", "<|audio_eos|>"]
    )
    codebook_size = mimi.config.codebook_size
    shared_options: dict[str, Any] = {
        "num_codebooks": mimi.config.num_quantizers,
        "vocab_size": codebook_size + 3,
    }
    torch.manual_seed(0)
    with suppress_transformers_logging():
        config = CsmConfig(
            **dimensions,
            **shared_options,
            depth_decoder_config={
                **depth_dimensions,
                **shared_options,
                "backbone_hidden_size": dimensions["hidden_size"],
            },
            codec_config=mimi.config,
            text_vocab_size=audio_eos_id + 1,
            bos_token_id=bos_id,
            pad_token_id=audio_id,
            audio_token_id=audio_id,
            audio_eos_token_id=audio_eos_id,
            codebook_pad_token_id=codebook_size + 2,
        )
        network = CsmForConditionalGeneration(config)
        network.codec_model.load_state_dict(mimi.state_dict())
        network.save_pretrained(directory)


@torch.no_grad()
def write_orpheus(
    directory: Path, dimensions: dict[str, Any] = TINY_DIMENSIONS, stop_token_bias: float = 0.0
) -> None:
    """Write a byte-level Orpheus into `directory`. A larger `stop_token_bias` stops it sooner."""
    _write_tokenizer(directory, [])
    torch.manual_seed(0)
    config = {"vocab_size": 156_940, "rope_parameters": LLAMA_3_ROPE_PARAMETERS, **dimensions}
    network = LlamaForCausalLM(LlamaConfig(**config, tie_word_embeddings=True))
    if stop_token_bias:
        embeddings = network.model.embed_tokens.weight
        embeddings[:, 0] = 0.05
        embeddings[SPEECH_SUFFIX_TOKENS[0], 0] += stop_token_bias
    with suppress_transformers_logging():
        network.save_pretrained(directory)


def write_snac(directory: Path, dimensions: dict[str, Any] = TINY_SNAC_DIMENSIONS) -> None:
    """Write a SNAC into `directory`. The release has `encoder_dim=48, decoder_dim=1024`."""
    config = {
        **dimensions,
        "sampling_rate": 24_000,
        "encoder_rates": [2, 4, 8, 8],
        "decoder_rates": [8, 8, 4, 2],
        "attn_window_size": None,
        "vq_strides": [4, 2, 1],
    }
    directory.mkdir(parents=True, exist_ok=True)
    (directory / CONFIG_FILE).write_text(json.dumps(config))
    torch.manual_seed(0)
    state = SNAC(**config).state_dict()
    # Zero the biases, which would dominate the input and give every frame the same code.
    state = {key: tensor * (".bias" not in key) for key, tensor in state.items()}
    torch.save(state, directory / "pytorch_model.bin")


def _write_tokenizer(directory: Path, special_tokens: list[str]) -> range:
    """Write a byte-level tokenizer into `directory`, and return the ids of `special_tokens`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special_tokens)
    directory.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(directory / TOKENIZER_FILE))
    return range(len(alphabet), len(alphabet) + len(special_tokens))
