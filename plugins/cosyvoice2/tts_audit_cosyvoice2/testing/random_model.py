"""Writes upstream's networks, with random weights, in the layout of the released model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from string import Template

import numpy as np
import onnx
import torch
from hyperpyyaml import load_hyperpyyaml
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM

from tts_audit_cosyvoice2.files import (
    CONFIG_FILE,
    NETWORK_NAMES,
    QWEN_DIRECTORY,
    SPEAKER_ENCODER_FILE,
    SPEECH_TOKENIZER_FILE,
)
from tts_audit_cosyvoice2.source import CosyVoiceSource


@dataclass(frozen=True)
class ModelDimensions:
    """The defaults are the released model's. Upstream fixes the two widths, 896 and 512."""

    speech_tokens: int = 6561
    layers: int = 24
    heads: int = 14
    head_width: int = 64
    mlp: int = 4864
    encoder_blocks: int = 6
    encoder_mlp: int = 2048
    channels: int = 256
    blocks: int = 4
    middle_blocks: int = 12
    flow_heads: int = 8
    vocoder: int = 512


TINY_DIMENSIONS = ModelDimensions(
    speech_tokens=64,
    layers=2,
    heads=4,
    head_width=8,
    mlp=16,
    encoder_blocks=1,
    encoder_mlp=16,
    channels=16,
    blocks=1,
    middle_blocks=1,
    flow_heads=2,
    vocoder=16,
)

CONFIG_TEMPLATE = Template("""
__seed: !apply:torch.manual_seed [1]
qwen_pretrain_path: ''
rate: 24000
chunk: 25
ratio: 2
llm: !new:cosyvoice.llm.llm.Qwen2LM
  llm: !new:cosyvoice.llm.llm.Qwen2Encoder {pretrain_path: !ref <qwen_pretrain_path>}
  sampling: !name:cosyvoice.utils.common.ras_sampling {top_k: 25}
  speech_token_size: $speech_tokens
  llm_input_size: 896
  llm_output_size: 896
flow: !new:cosyvoice.flow.flow.CausalMaskedDiffWithXvec
  vocab_size: $speech_tokens
  input_frame_rate: 25
  encoder: !new:cosyvoice.transformer.upsample_encoder.UpsampleConformerEncoder
    {input_size: 512, output_size: 512, attention_heads: 8, num_blocks: $encoder_blocks,
     linear_units: $encoder_mlp, input_layer: linear, pos_enc_layer_type: rel_pos_espnet,
     macaron_style: false, use_cnn_module: false, static_chunk_size: !ref <chunk>}
  decoder: !new:cosyvoice.flow.flow_matching.CausalConditionalCFM
    in_channels: 240
    spk_emb_dim: 80
    cfm_params: !new:omegaconf.DictConfig
      content: {solver: euler, t_scheduler: cosine, sigma_min: 1e-06,
                training_cfg_rate: 0.2, inference_cfg_rate: 0.7}
    estimator: !new:cosyvoice.flow.decoder.CausalConditionalDecoder
      {in_channels: 320, out_channels: 80, channels: [$channels], n_blocks: $blocks,
       num_mid_blocks: $middle_blocks, num_heads: $flow_heads, attention_head_dim: $head_width,
       act_fn: gelu, dropout: 0.0, static_chunk_size: !ref <chunk> * <ratio>}
hift: !new:cosyvoice.hifigan.generator.HiFTGenerator
  {base_channels: $vocoder, sampling_rate: !ref <rate>, upsample_rates: [8, 5, 3],
   upsample_kernel_sizes: [16, 11, 7], source_resblock_kernel_sizes: [7, 7, 11],
   source_resblock_dilation_sizes: [[1, 3, 5], [1, 3, 5], [1, 3, 5]],
   f0_predictor: !new:cosyvoice.hifigan.f0_predictor.ConvRNNF0Predictor {cond_channels: $vocoder}}
feat_extractor: !name:matcha.utils.audio.mel_spectrogram
  {sampling_rate: !ref <rate>, num_mels: 80, n_fft: 1920, win_size: 1920, hop_size: 480,
   fmin: 0, fmax: 8000}
get_tokenizer: !name:cosyvoice.tokenizer.tokenizer.get_qwen_tokenizer
  {token_path: !ref <qwen_pretrain_path>, skip_special_tokens: true}
""")
SPEAKER_GRAPH = """
speaker (float[1, T, 80] bands) => (float[1, 192] voice) {
    peaks = ReduceMax <axes = [1], keepdims = 0> (bands)
    voice = MatMul (peaks, weight)
}"""
TOKENIZER_GRAPH = """
tokenizer (float[1, 128, T] mel, int32[1] length) => (int64[1, N] tokens) {
    scores = Conv <strides = [4]> (mel, weight)
    tokens = ArgMax <axis = 1, keepdims = 0> (scores)
}"""


def write_model(directory: Path, dimensions: ModelDimensions, stop_token_bias: float) -> None:
    """Write a model into `directory`. `stop_token_bias` is added to the stop token's logit."""
    config_text = CONFIG_TEMPLATE.substitute(asdict(dimensions))
    (directory / CONFIG_FILE).write_text(config_text)
    _write_onnx_model(directory / SPEAKER_ENCODER_FILE, SPEAKER_GRAPH, (80, 192))
    _write_onnx_model(
        directory / SPEECH_TOKENIZER_FILE, TOKENIZER_GRAPH, (dimensions.speech_tokens, 128, 1)
    )
    with CosyVoiceSource.locate().import_context(), torch.no_grad():
        _write_qwen(directory / QWEN_DIRECTORY, dimensions)
        config_objects = load_hyperpyyaml(
            config_text, {"qwen_pretrain_path": str(directory / QWEN_DIRECTORY)}
        )
        for network_name in NETWORK_NAMES:
            for parameter in config_objects[network_name].float().parameters():
                # Default initialization barely mixes inputs, and would hide mask or cache errors.
                std = 0.5 / parameter[0].numel() ** 0.5 if parameter.ndim > 1 else 0.05
                parameter += std * torch.randn_like(parameter)
        bias = config_objects["llm"].llm_decoder.bias
        bias[-3] += stop_token_bias
        bias[-2:] = -100  # Upstream's versions treat these two tokens differently.
        for network_name in NETWORK_NAMES:
            torch.save(config_objects[network_name].state_dict(), directory / f"{network_name}.pt")


def _write_qwen(directory: Path, dimensions: ModelDimensions) -> None:
    """Write a Qwen with a byte-level vocabulary, and bfloat16 weights like the release."""
    torch.manual_seed(0)
    config = {
        "vocab_size": 288,
        "hidden_size": 896,
        "intermediate_size": dimensions.mlp,
        "num_hidden_layers": dimensions.layers,
        "num_attention_heads": dimensions.heads,
        "num_key_value_heads": 2,
        "head_dim": dimensions.head_width,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    }
    Qwen2ForCausalLM(Qwen2Config.from_dict(config)).bfloat16().save_pretrained(directory)
    for name, content in {
        "config.json": {**config, "model_type": "qwen2", "torch_dtype": "bfloat16"},
        "vocab.json": {byte: index for index, byte in enumerate(sorted(ByteLevel.alphabet()))},
        "tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer"},
    }.items():
        (directory / name).write_text(json.dumps(content))
    (directory / "merges.txt").write_text("#version: 0.2\n")


def _write_onnx_model(path: Path, graph: str, shape: tuple[int, ...]) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    weight = np.random.default_rng(0).standard_normal(shape, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, path)
