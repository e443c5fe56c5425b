"""Small random models in the formats of the released ones."""

from functools import partial

import pytest
import torch
from torch.nn.functional import layer_norm

HYPERPARAMS = """
bands: 24
compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: !ref <bands>}
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    {norm_type: sentence, std_norm: False}
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: !ref <bands>
    channels: [16, 16, 16, 16, 48]
    attention_channels: 8
    se_channels: 8
    lin_neurons: 12
classifier: !new:speechbrain.lobes.models.ECAPA_TDNN.Classifier {input_size: 12, out_neurons: 3}
modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables: {embedding_model: !ref <embedding_model>}
"""
FAIRSEQ_NAMES = [
    ("feature_projection.layer_norm", "layer_norm"),
    ("feature_projection.projection", "post_extract_proj"),
    ("masked_spec_embed", "mask_emb"),
    ("pos_conv_embed.conv", "pos_conv.0"),
    ("parametrizations.weight.original0", "weight_g"),
    ("parametrizations.weight.original1", "weight_v"),
    *((f"conv_layers.{n}.conv", f"conv_layers.{n}.0") for n in range(7)),
    *((f"conv_layers.{n}.layer_norm", f"conv_layers.{n}.2.1") for n in range(7)),
    *((f"layers.{n}.layer_norm", f"layers.{n}.self_attn_layer_norm") for n in range(2)),
    (".attention.", ".self_attn."),
    ("gru_rel_pos_linear", "grep_linear"),
    ("gru_rel_pos_const", "grep_a"),
    ("rel_attn_embed", "relative_attention_bias"),
    ("feed_forward.intermediate_dense", "fc1"),
    ("feed_forward.output_dense", "fc2"),
]


def _save_tiny_model(directory, name="wavlm", large=True):
    """Save a random model to `directory`. Return it, its processor and its extractor spec."""
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        name,
        hidden_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        feat_extract_norm="layer" if large else "group",
        do_stable_layer_norm=large,
    )
    model = transformers.AutoModel.from_config(config).eval()
    processor = transformers.Wav2Vec2FeatureExtractor(do_normalize=large)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model, processor, {"name": name, "model": str(directory), "precision": "full"}


@pytest.fixture
def save_tiny_model(tmp_path):
    """Return `_save_tiny_model` with `tmp_path` as its directory."""
    return partial(_save_tiny_model, tmp_path)


def perturb_norms(model):
    """Return `model` with random 1-D tensors, so that failing to load its norms changes outputs."""
    torch.manual_seed(0)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor += 0.3 * torch.rand_like(tensor)
    return model.eval()


@pytest.fixture(scope="session")
def speechbrain_directory(tmp_path_factory):
    from hyperpyyaml import load_hyperpyyaml

    model_directory = tmp_path_factory.mktemp("ecapa")
    (model_directory / "hyperparams.yaml").write_text(HYPERPARAMS)
    network = perturb_norms(load_hyperpyyaml(HYPERPARAMS)["embedding_model"])
    torch.save(network.state_dict(), model_directory / "embedding_model.ckpt")
    return model_directory


@pytest.fixture(scope="session")
def unispeech(tmp_path_factory):
    """Return F5-TTS's head on a small WavLM, and a checkpoint with the released file's keys."""
    upstream = pytest.importorskip("f5_tts.eval.ecapa_tdnn")
    from transformers import WavLMConfig, WavLMModel

    class Backbone(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 32, "intermediate_size": 16, "conv_dim": [8] * 7}
            layout = {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
            config = WavLMConfig(num_hidden_layers=2, num_attention_heads=2, **sizes, **layout)
            self.model = WavLMModel(config)

        def forward(self, waves):
            """Return each layer's input and the encoder's output, as s3prl does."""
            states = []
            hooks = [
                layer.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
                for layer in self.model.encoder.layers
            ]
            last = self.model(layer_norm(waves[0], waves[0].shape)[None]).last_hidden_state
            for hook in hooks:
                hook.remove()
            return {"hidden_states": [*states, last]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.hub, "load", lambda *args, **kwargs: Backbone())
        patch.setattr(torch.hub, "_validate_not_a_forked_repo", None)
        model = perturb_norms(upstream.ECAPA_TDNN_SMALL(feat_dim=32))
    state = {"loss_calculator.projection.weight": torch.zeros(3, 256)}
    for key, tensor in model.state_dict().items():
        for transformers_name, fairseq_name in FAIRSEQ_NAMES:
            key = key.replace(transformers_name, fairseq_name)
        state[key] = tensor
    path = tmp_path_factory.mktemp("unispeech") / "wavlm_large_finetune.pth"
    torch.save({"model": state, "best_valid_eer": 100.0}, path)
    return model, path
