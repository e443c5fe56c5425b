"""Builds upstream's networks and loads their weights. A missing tensor is an error."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from TTS.tts.configs.xtts_config import XttsArgs, XttsConfig
from TTS.tts.layers.xtts.dvae import DiscreteVAE
from TTS.tts.layers.xtts.hifigan_decoder import HifiDecoder
from TTS.tts.models.xtts import Xtts

from tts_audit import InputError, read_checkpoint
from tts_audit_xtts.files import ModelDimensions
from tts_audit_xtts.text import Tokenizer
from tts_audit_xtts.weights import read_weights

CODEBOOK_SIZE = 1024
# Upstream's defaults describe version 1.
VERSION_2_ARGS = {
    "gpt_num_audio_tokens": CODEBOOK_SIZE + 2,
    "gpt_start_audio_token": CODEBOOK_SIZE,
    "gpt_stop_audio_token": CODEBOOK_SIZE + 1,
    "gpt_use_perceiver_resampler": True,
}


# Upstream's GPT-2 keeps default token ids that it never uses, and transformers warns about them.
logging.getLogger("transformers.configuration_utils").addFilter(
    lambda record: "(between 0 and 255), got 50256" not in record.getMessage()
)


def build_network(dimensions: ModelDimensions, tokenizer: Tokenizer, vocoder_width: int) -> Xtts:
    """Return a randomly initialized XTTS-v2 with `dimensions` and `tokenizer`."""
    arguments = XttsArgs(
        **dimensions.model_dump(),
        **VERSION_2_ARGS,
        gpt_number_text_tokens=tokenizer.get_number_tokens(),
        gpt_start_text_token=tokenizer.tokenizer.token_to_id("[START]"),
        gpt_stop_text_token=tokenizer.tokenizer.token_to_id("[STOP]"),
    )
    network = Xtts(XttsConfig(model_args=arguments))
    network.tokenizer = tokenizer
    if vocoder_width != network.hifigan_decoder.waveform_decoder.conv_pre.out_channels:
        network.hifigan_decoder = HifiDecoder(
            decoder_input_dim=dimensions.decoder_input_dim,
            upsample_initial_channel_decoder=vocoder_width,
        )
    return network


def build_codec(width: int) -> DiscreteVAE:
    """Return the autoencoder whose codes are the training targets. The release's `width` is 512."""
    return DiscreteVAE(
        positional_dims=1,
        channels=80,
        num_tokens=CODEBOOK_SIZE,
        codebook_dim=width,
        hidden_dim=width,
        num_layers=2,
        num_resnet_blocks=3,
        kernel_size=3,
        use_transposed_convs=False,
    )


def load_network(path: Path, vocabulary_path: Path, dimensions: ModelDimensions) -> Xtts:
    """Return XTTS-v2 with the weights in `path`, in evaluation mode."""
    state_dict = read_weights(path)
    tokenizer = Tokenizer(vocabulary_path)
    with _wrap_load_errors(path):
        embedding_count = len(state_dict["gpt.text_embedding.weight"])
        vocabulary_size = tokenizer.get_number_tokens()
        if embedding_count != vocabulary_size:
            raise InputError(
                f"{path} has {embedding_count} text tokens and {vocabulary_path} has "
                f"{vocabulary_size}. Set `vocab` to the vocab.json that was used in training.",
                "vocabulary_mismatch",
            )
        vocoder_width = len(state_dict["hifigan_decoder.waveform_decoder.conv_pre.bias"])
        network = build_network(dimensions, tokenizer, vocoder_width)
        network.load_state_dict(state_dict)
    return network.train(False)  # `Xtts.eval()` would add aliases to the state dict.


def load_codec(path: Path) -> DiscreteVAE:
    """Return the encoder and the codebook of the autoencoder in `path`."""
    state_dict = read_checkpoint(path)
    with _wrap_load_errors(path):
        codec = build_codec(len(state_dict["codebook.embed"]))
        del codec.decoder, codec.discrete_loss  # Encoding needs neither.
        codec.load_state_dict({key: state_dict[key] for key in codec.state_dict()})
    return codec.eval()


def load_mel_stats(path: Path) -> torch.Tensor:
    """Return the per-band normalization constants in `path`."""
    mel_stats = read_checkpoint(path)
    if not isinstance(mel_stats, torch.Tensor) or mel_stats.shape != (80,):
        raise InputError(
            f"{path} does not contain 80 mel statistics. Use the release's file.",
            "invalid_mel_stats",
        )
    return mel_stats


@contextmanager
def _wrap_load_errors(path: Path) -> Iterator[None]:
    """Preserve the global RNG state, and raise `InputError` if `path` fails to load."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except (KeyError, RuntimeError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else re.sub(r"\s+", " ", str(error))
        raise InputError(
            f"{path} does not match XTTS-v2 ({cause[:250]}). Use a complete version 2 checkpoint, "
            "and set `model` to the release that it was fine-tuned from.",
            "checkpoint_mismatch",
        ) from None
