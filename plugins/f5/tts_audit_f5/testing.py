"""Test helpers that write upstream's networks with random weights, in the release's layout."""

import shutil
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import torch
import yaml
from f5_tts.model import CFM, DiT
from safetensors.torch import save_file
from vocos import Vocos

from tts_audit_f5 import files

UPSTREAM_VOCABULARY_PATH = Path(str(package_files("f5_tts") / "infer/examples/vocab.txt"))
TINY_DIMENSIONS = {
    "dim": 32,
    "depth": 1,
    "heads": 2,
    "dim_head": 8,
    "text_dim": 8,
    "conv_layers": 1,
}
RELEASE_DIMENSIONS = {
    "dim": 1024,
    "depth": 22,
    "heads": 16,
    "dim_head": 64,
    "text_dim": 512,
    "conv_layers": 4,
}


def write_model(directory: Path, dimensions: dict[str, Any] = TINY_DIMENSIONS) -> Path:
    """Write `F5TTS_v1_Base` into `directory`, and return the path of its weights."""
    vocabulary_size = UPSTREAM_VOCABULARY_PATH.read_bytes().count(b"\n")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        flow = CFM(DiT(**dimensions, ff_mult=2, text_num_embeds=vocabulary_size))
        for parameter in flow.parameters():
            if not parameter.any():  # Zero-initialized layers would ignore the prompt.
                torch.nn.init.normal_(parameter, std=0.2 / dimensions["dim"] ** 0.5)
    state_dict = {f"ema_model.{key}": tensor for key, tensor in flow.state_dict().items()}
    state_dict |= {"initted": torch.tensor(True), "step": torch.tensor(1_250_000)}
    path = directory / "F5TTS_v1_Base" / "model_1250000.safetensors"
    path.parent.mkdir(parents=True)
    save_file(state_dict, path)
    shutil.copyfile(UPSTREAM_VOCABULARY_PATH, path.with_name(files.VOCABULARY_FILE))
    return path


def write_vocoder(directory: Path, dim: int = 16, layer_count: int = 1) -> Vocos:
    """Write and return a Vocos model. The release has `dim=512, layer_count=8`."""

    def describe_module(class_path: str, **arguments: Any) -> dict[str, Any]:
        return {"class_path": f"vocos.{class_path}", "init_args": arguments}

    stft_options = {"n_fft": 1024, "hop_length": 256, "padding": "center"}
    dimensions = {"dim": dim, "intermediate_dim": 3 * dim, "num_layers": layer_count}
    config = {
        "feature_extractor": describe_module(
            "feature_extractors.MelSpectrogramFeatures", **stft_options
        ),
        "backbone": describe_module("models.VocosBackbone", input_channels=100, **dimensions),
        "head": describe_module("heads.ISTFTHead", dim=dim, **stft_options),
    }
    directory.mkdir(parents=True)
    config_file, weights_file = (directory / name for name in files.VOCODER_FILES)
    config_file.write_text(yaml.safe_dump(config))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        vocoder = Vocos.from_hparams(str(config_file))
    torch.save(vocoder.state_dict(), weights_file)
    return vocoder
