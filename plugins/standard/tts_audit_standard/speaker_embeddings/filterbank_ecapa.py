"""Builds SpeechBrain's encoder from a model directory. Its YAML is parsed, never executed."""

import sys
from pathlib import Path
from typing import Any

import torch
import yaml

from tts_audit import Encoder, InputError, device, read_checkpoint, read_text
from tts_audit_standard.speaker_embeddings.unbatched import make_unbatched_encoder

STAGE_TAGS = {
    "compute_features": "!new:speechbrain.lobes.features.Fbank",
    "mean_var_norm": "!new:speechbrain.processing.features.InputNormalization",
    "embedding_model": "!new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN",
}


def load_ecapa(hyperparams_path: Path, weights_path: Path) -> Encoder:
    """Return the encoder that `hyperparams_path` describes, with the weights in `weights_path`."""
    # Importing SpeechBrain would lower the precision of every other model on the GPU.
    allow_tf32 = torch.backends.cuda.matmul.allow_tf32
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
    from speechbrain.processing.features import InputNormalization
    from speechbrain.utils.importutils import DeprecatedModuleRedirect

    torch.backends.cuda.matmul.allow_tf32 = allow_tf32
    # Its redirects for moved modules raise ImportError in any library that scans sys.modules.
    for name, module in list(sys.modules.items()):
        if type(module) is DeprecatedModuleRedirect:
            del sys.modules[name]

    state = read_checkpoint(weights_path)
    try:
        feature_options, norm_options, network_options = _read_stage_options(hyperparams_path)
        if norm_options.get("norm_type") != "sentence":
            raise ValueError("`mean_var_norm` is not by sentence")
        stages = (
            Fbank(**feature_options),
            InputNormalization(**norm_options),
            ECAPA_TDNN(**network_options),
        )
        stages[-1].load_state_dict(state)
    except (yaml.YAMLError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{hyperparams_path.parent} is not a plain SpeechBrain ECAPA-TDNN "
            f"({' '.join(str(error).split())[:300]}). Give `model` one that is laid out like "
            "speechbrain/spkrec-ecapa-voxceleb.",
            "invalid_model",
        ) from error
    model = torch.nn.Sequential(*(stage.to(device()) for stage in stages)).eval()
    return make_unbatched_encoder(model, feature_options.get("sample_rate", 16000))


def _read_stage_options(hyperparams_path: Path) -> list[dict[str, Any]]:
    """Return the options of each stage in `hyperparams_path`: literals, or `!ref`s to literals."""
    root: Any = yaml.compose(read_text(hyperparams_path, most_bytes=2**20), yaml.SafeLoader)
    nodes = {key.value: node for key, node in root.value}

    def resolve_ref(loader: yaml.SafeLoader, ref_node: Any) -> Any:
        if (name := ref_node.value.strip("<>")) not in nodes:
            raise ValueError(f"{ref_node.value} is not defined")
        return loader.construct_object(nodes[name], deep=True)

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("!ref", resolve_ref)
    options: list[Any] = []
    for stage, tag in STAGE_TAGS.items():
        if stage not in nodes or nodes[stage].tag != tag:
            raise ValueError(f"`{stage}` is not {tag}")
        node = nodes[stage]
        options.append(Loader("").construct_mapping(node, deep=True) if node.value else {})
    return options
