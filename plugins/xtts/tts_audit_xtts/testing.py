"""Test helpers that write upstream's networks with random weights, in the release's layout."""

import string
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import tokenizers
import torch
from TTS.tts.configs.xtts_config import XttsConfig
from TTS.tts.layers.xtts.gpt import GPT
from TTS.tts.layers.xtts.hifigan_decoder import HifiDecoder
from TTS.tts.models.xtts import Xtts

from tts_audit_xtts import files
from tts_audit_xtts.networks import build_codec, build_network
from tts_audit_xtts.text import Tokenizer

RELEASE_CONFIG = {
    "temperature": 0.75,
    "repetition_penalty": 5.0,
    "gpt_cond_len": 30,
    "max_ref_len": 30,
}


def write_model(
    directory: Path,
    layers: int = 2,
    dim: int = 32,
    width: int = 32,
    token_range: range = range(8, 16),
) -> None:
    """Write a model into `directory` whose generations have a token count within `token_range`.

    `width` applies to the vocoder and the codec. The release has 30 layers, `dim` 1024 and
    `width` 512.
    """
    directory.mkdir(parents=True, exist_ok=True)
    write_vocabulary(directory / files.VOCABULARY_FILE)
    dimensions = files.ModelDimensions(
        gpt_layers=layers,
        gpt_n_model_channels=dim,
        gpt_n_heads=max(2, dim // 64),
        gpt_max_audio_tokens=605,
        gpt_max_text_tokens=402,
        decoder_input_dim=dim,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = build_network(dimensions, Tokenizer(directory / files.VOCABULARY_FILE), width)
        network.mel_stats = -4 - torch.rand(80)
        _force_stop_token(network.gpt, token_range)
        codec = build_codec(width)
        # Use encoder outputs as code vectors. Otherwise every frame would get the same code.
        codec.codebook.embed = codec.encoder(torch.randn(80, 4 * codec.num_tokens))
    network.config.update(RELEASE_CONFIG)
    network.config.save_json(directory / files.CONFIG_FILE)
    torch.save({"model": network.state_dict()}, directory / files.WEIGHTS_FILE)
    torch.save(codec.state_dict(), directory / files.CODEC_FILE)
    torch.save(network.mel_stats, directory / files.MEL_STATS_FILE)


def write_vocabulary(path: Path, symbols: str = string.ascii_lowercase + ".,!?'-") -> None:
    """Write a character-level vocabulary of `symbols` to `path`."""
    special_tokens = ["[STOP]", "[UNK]", "[SPACE]", "[START]", "[en]", "[de]"]
    token_ids = {token: index for index, token in enumerate([*special_tokens, *symbols])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(token_ids, [], unk_token="[UNK]"))
    tokenizer.add_special_tokens(special_tokens)
    tokenizer.save(str(path))


def load_upstream(directory: Path, width: int = 32) -> Xtts:
    """Return the model in `directory` from upstream's loader, patched for transformers >= 5.24."""

    def rename_cache_argument(_module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if "cache" in kwargs:
            kwargs["past_key_values"] = kwargs.pop("cache")
        return args, kwargs

    config = XttsConfig()
    config.load_json(directory / files.CONFIG_FILE)
    vocoder = partial(HifiDecoder, upsample_initial_channel_decoder=width)
    with patch("TTS.tts.models.xtts.HifiDecoder", vocoder):
        network = Xtts(config)
        network.load_checkpoint(config, checkpoint_dir=directory)
    network.gpt.gpt_inference.register_forward_pre_hook(rename_cache_argument, with_kwargs=True)
    return network


def _force_stop_token(gpt: GPT, token_range: range) -> None:
    """Make `gpt` stop at a length within `token_range`. A random model would never stop.

    The position embeddings in that range get a marker vector, which raises the stop token's logit.
    """
    marker = torch.tensor([1.0, -1.0]).repeat(gpt.model_dim // 2)
    gpt.mel_pos_embedding.emb.weight[token_range[-1] - 1] = 1000 * marker
    gpt.mel_head.weight[gpt.stop_audio_token] = 100 * marker / gpt.model_dim
    gpt.mel_head.bias[gpt.stop_audio_token] = -80
    # At earlier positions the marker is weaker, so stopping depends on the sampled token.
    gpt.mel_pos_embedding.emb.weight[token_range[0] - 1 : token_range[-1] - 1] = 1.2 * marker
