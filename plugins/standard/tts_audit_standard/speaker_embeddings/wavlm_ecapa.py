"""Loads UniSpeech's speaker verification checkpoint into transformers' WavLM and `Head`."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from transformers import WavLMConfig, WavLMModel

from tts_audit import Encoder, InputError, device, read_checkpoint
from tts_audit_standard.speaker_embeddings.head import Head
from tts_audit_standard.speaker_embeddings.unbatched import make_unbatched_encoder

SAMPLING_RATE = 16000
TRAINING_ONLY_PREFIX = "loss_calculator."
BACKBONE_PREFIX = "feature_extract.model."
BACKBONE_RENAMES = {
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2\.1\.": r"\1.layer_norm.",
    r"^layer_norm": "feature_projection.layer_norm",
    r"^post_extract_proj": "feature_projection.projection",
    r"pos_conv\.0": "pos_conv_embed.conv",
    r"weight_g$": "parametrizations.weight.original0",
    r"weight_v$": "parametrizations.weight.original1",
    r"self_attn_layer_norm": "layer_norm",
    r"self_attn": "attention",
    r"grep_linear": "gru_rel_pos_linear",
    r"grep_a": "gru_rel_pos_const",
    r"relative_attention_bias": "rel_attn_embed",
    r"fc1": "feed_forward.intermediate_dense",
    r"fc2": "feed_forward.output_dense",
    r"^mask_emb": "masked_spec_embed",
}
HEAD_RENAMES = {
    r"^layer1": "stem",
    r"^layer(\d)": r"blocks.\1",
    r"Res2Conv1dReluBn\.(conv|bn)s\.(\d+)": r"bands.\2.\1",
    r"Conv1dReluBn1": "before",
    r"Conv1dReluBn2": "after",
    r"SE_Connect\.linear1": "gate.0",
    r"SE_Connect\.linear2": "gate.2",
    r"pooling\.linear1": "attention.0",
    r"pooling\.linear2": "attention.2",
}


class SpeakerEncoder(nn.Module):
    """WavLM followed by the ECAPA-TDNN head."""

    def __init__(self, config: WavLMConfig) -> None:
        super().__init__()
        self.backbone = WavLMModel(config)
        self.head = Head(config.num_hidden_layers + 1, config.hidden_size)

    def forward(self, waveform: Tensor) -> Tensor:
        output = self.backbone(layer_norm(waveform, waveform.shape[1:]), output_hidden_states=True)
        # Whether the last of `hidden_states` has had the final norm varies with transformers.
        return self.head(torch.stack([*output.hidden_states[:-1], output.last_hidden_state]))


def load_wavlm_ecapa(path: Path) -> Encoder:
    """Return the encoder in the checkpoint at `path`. Every key must match."""
    checkpoint = read_checkpoint(path)
    try:
        state = {
            _rename_key(key): tensor
            for key, tensor in checkpoint["model"].items()
            if not key.startswith(TRAINING_ONLY_PREFIX)
        }
        with torch.device("meta"):
            model = SpeakerEncoder(_infer_config(state))
        model.load_state_dict(state, assign=True)
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is not UniSpeech's WavLM Large with an ECAPA-TDNN head "
            f"({type(error).__name__}: {' '.join(str(error).split())[:300]}). "
            "Give `model` the file wavlm_large_finetune.pth.",
            "invalid_model",
        ) from error
    return make_unbatched_encoder(model.to(device(), torch.float32).eval(), SAMPLING_RATE)


def _rename_key(key: str) -> str:
    """Return the `SpeakerEncoder` key that corresponds to the checkpoint key `key`."""
    is_backbone = key.startswith(BACKBONE_PREFIX)
    part = "backbone" if is_backbone else "head"
    renames = BACKBONE_RENAMES if is_backbone else HEAD_RENAMES
    key = key.removeprefix(BACKBONE_PREFIX)
    for pattern, replacement in renames.items():
        key = re.sub(pattern, replacement, key)
    return f"{part}.{key}"


def _infer_config(state: dict[str, Tensor]) -> WavLMConfig:
    """Return WavLM Large's config with the tensor sizes of `state`. The checkpoint has none."""

    def get_shape(name: str) -> torch.Size:
        return state[f"backbone.{name}"].shape

    dim, group_size, kernel_size = get_shape(
        "encoder.pos_conv_embed.conv.parametrizations.weight.original1"
    )
    bucket_count, head_count = get_shape("encoder.layers.0.attention.rel_attn_embed.weight")
    return WavLMConfig(
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
        conv_dim=[get_shape(f"feature_extractor.conv_layers.{n}.conv.weight")[0] for n in range(7)],
        conv_bias="backbone.feature_extractor.conv_layers.0.conv.bias" in state,
        hidden_size=dim,
        num_conv_pos_embeddings=kernel_size,
        num_conv_pos_embedding_groups=dim // group_size,
        num_buckets=bucket_count,
        num_attention_heads=head_count,
        num_hidden_layers=len(state["head.feature_weight"]) - 1,
        intermediate_size=get_shape("encoder.layers.0.feed_forward.intermediate_dense.weight")[0],
    )
