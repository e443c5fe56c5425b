"""Checkpoint files and options, and speech from the weights of a released voice."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch

import tts_audit
from tts_audit import Audio, InputError, Prompt, Record, Unusable, create
from tts_audit.testing import check_contract
from tts_audit_piper.files import CONFIG_SUFFIX, ONNX_SUFFIX, resolve_voice_file
from tts_audit_piper.upstream import import_upstream

pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|jit.script)` is deprecated")

SPECTROGRAM = {"sample_rate": 22_050, "filter_length": 1024, "hop_length": 256, "win_length": 1024}
MEDIUM_ARCHITECTURE = {
    "inter_channels": 192,
    "hidden_channels": 192,
    "filter_channels": 768,
    "n_heads": 2,
    "n_layers": 6,
    "kernel_size": 3,
    "resblock": "2",
    "resblock_kernel_sizes": (3, 5, 7),
    "resblock_dilation_sizes": ((1, 2), (2, 6), (3, 12)),
    "upsample_rates": (8, 8, 4),
    "upsample_initial_channel": 256,
    "upsample_kernel_sizes": (16, 16, 8),
    "use_sdp": True,
}
SMALL_ARCHITECTURE = MEDIUM_ARCHITECTURE | {
    "inter_channels": 4,
    "hidden_channels": 8,
    "filter_channels": 8,
    "n_layers": 1,
    "upsample_initial_channel": 16,
    "use_sdp": False,
}
NOISE = Audio(np.random.default_rng(0).normal(0, 0.1, 22_050).astype(np.float32), 22_050)


def build_network(architecture):
    torch.manual_seed(0)
    return import_upstream("train.vits.models").SynthesizerTrn(
        n_vocab=256, spec_channels=513, segment_size=32, p_dropout=0.1, **architecture
    )


def build_content(state, architecture):
    return {
        "state_dict": {f"model_g.{key}": tensor for key, tensor in state.items()},
        "hyper_parameters": architecture | SPECTROGRAM,
        "global_step": 40,
    }


@pytest.fixture(scope="module")
def small_state():
    return build_network(SMALL_ARCHITECTURE).state_dict()


@pytest.fixture
def content(small_state):
    return build_content(small_state, SMALL_ARCHITECTURE)


@pytest.fixture
def checkpoint(content, tmp_path):
    voice_config = {
        "audio": {"sample_rate": 22_050},
        "espeak": {"voice": "en-us"},
        "num_symbols": 256,
        "num_speakers": 1,
        "phoneme_id_map": import_upstream("phoneme_ids").DEFAULT_PHONEME_ID_MAP,
    }
    path = tmp_path / "checkpoints" / "epoch=9-val_mel=0.4312.ckpt"
    path.parent.mkdir()
    path.with_name("voice.json").write_text(json.dumps(voice_config))
    torch.save(content, path)
    return path


def create_backend(checkpoint, **options):
    return create("backend", {"name": "piper", "checkpoint": checkpoint, **options})


def synthesize(backend, text):
    return backend.load().speak(Prompt(text, NOISE, "").restrict_to("text"), [0])[0]


def compute_losses(loss_model, text, audio=NOISE):
    return loss_model(Record("clip", b"", text), audio, 0)


def read_onnx_weights(path):
    """Return the initializers of the ONNX model at `path` under their `state_dict` names."""
    import onnx

    graph = onnx.load(path).graph
    weights = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in graph.initializer
    }
    # The export renames the constants that it folds, but its nodes keep their modules' names.
    for node in graph.node:
        module_name = ".".join(node.name.split("/")[1:-1])
        if node.name == "/enc_p/emb/Gather":
            weights["enc_p.emb.weight"] = weights.pop(node.input[0])
        elif node.name == "/dp/flows.0/Exp":
            weights["dp.flows.0.logs"] = -weights.pop(node.input[0])
        elif node.op_type == "Conv" and node.input[1].startswith("onnx::"):
            weights[f"{module_name}.weight"] = weights.pop(node.input[1])
    return weights


@pytest.mark.slow
def test_speech_matches_released_onnx_voice(released_voice, tmp_path):
    state = build_network(MEDIUM_ARCHITECTURE).state_dict()
    for key, weight in read_onnx_weights(resolve_voice_file(released_voice, ONNX_SUFFIX)).items():
        if f"{key}_v" in state:
            state[f"{key}_v"] = 2 * weight  # Weight normalization must remove this factor.
            state[f"{key}_g"] = torch.norm_except_dim(weight)
        else:
            state[key] = weight
    torch.save(build_content(state, MEDIUM_ARCHITECTURE), tmp_path / "voice.ckpt")
    config = resolve_voice_file(released_voice, CONFIG_SUFFIX)

    text = "The garden was full of yellow flowers. Nobody came."
    actual = synthesize(create_backend(tmp_path / "voice.ckpt", config=config), text)
    expected = synthesize(create("backend", {"name": "piper", "model": released_voice}), text)
    assert actual.rate == expected.rate
    np.testing.assert_allclose(actual.samples, expected.samples, atol=2e-3)


@pytest.mark.slow
def test_checkpoint_with_noise_satisfies_contract(checkpoint):
    backend = create_backend(checkpoint, noise_scale=0.667, noise_w_scale=0.8)
    assert backend.seeded
    check_contract(backend)


@pytest.mark.parametrize(
    ("text", "seconds", "reason"),
    [
        ("This text has too many phonemes for its clip.", 0.2, "more phoneme symbols"),
        ("Hi.", 0.01, "shorter than"),
        (" ", 1, "no words"),
    ],
)
def test_unalignable_clip_is_unusable(checkpoint, text, seconds, reason):
    loss_model = create_backend(checkpoint).load_loss_model()
    request = tts_audit.LossRequest(Record("clip", b"", text), NOISE.cut(0, seconds), 0)
    [output] = loss_model.compute_losses([request])
    assert isinstance(output, Unusable)
    assert reason in str(output)
    assert np.isfinite(compute_losses(loss_model, "Hi.")["kl"]).all()


def test_original_trainer_arguments_are_readable(checkpoint, content):
    content["hyper_parameters"] |= {
        "dataset": [Path("training/dataset.jsonl")],
        "default_root_dir": PureWindowsPath("C:/training"),
        "arguments": argparse.Namespace(dataset_dir=Path("training")),
        "upsample_rates": "(8, 8, 4)",
    }
    torch.save(content, checkpoint)
    backend = create_backend(checkpoint)
    assert backend.get_training_step() == 40
    assert synthesize(backend, "Hi.").seconds > 0
    with pytest.raises(InputError):
        tts_audit.read_checkpoint(checkpoint)  # The path classes are not left on the allowlist.


def test_pickle_with_code_is_rejected(checkpoint, content, tmp_path):
    marker = tmp_path / "executed"

    class Payload:
        def __reduce__(self):
            return os.makedirs, (str(marker),)

    content["hyper_parameters"]["dataset"] = Payload()
    torch.save(content, checkpoint)
    backend = create_backend(checkpoint)
    for load in (backend.load, backend.load_loss_model, backend.get_training_step):
        with pytest.raises(InputError) as error:
            load()
        assert error.value.code == "unreadable_checkpoint"
    assert not marker.exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state_dict": {}}, "no `model_g`"),
        ({"hyper_parameters": {}}, "hyper_parameters.inter_channels"),
        ({"hyper_parameters": SMALL_ARCHITECTURE | SPECTROGRAM | {"n_layers": 2}}, "do not match"),
    ],
)
def test_foreign_checkpoint_is_rejected(checkpoint, content, changes, message):
    torch.save(content | changes, checkpoint)
    with pytest.raises(InputError, match=message) as error:
        create_backend(checkpoint).load()
    assert error.value.code == "checkpoint_mismatch"


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"audio": {"sample_rate": 16_000}}, {}, "sample_rate=16000"),
        ({"num_symbols": 130}, {}, "num_symbols=130"),
        ({"num_speakers": 2}, {"speaker": 1}, "num_speakers=2"),
    ],
)
def test_config_of_another_voice_is_rejected(checkpoint, changes, options, message):
    config = checkpoint.with_name("voice.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(InputError, match=message) as error:
        create_backend(checkpoint, **options).load_loss_model()
    assert error.value.code == "checkpoint_mismatch"


def test_config_is_inferred_only_if_unambiguous(checkpoint, tmp_path):
    config = checkpoint.with_name("voice.json")
    checkpoint.with_name("metrics.json").write_text("[1]")
    duplicate = shutil.copy(config, checkpoint.with_name("voice.onnx.json"))
    assert create_backend(checkpoint).describe()["config"] == "voice.json"

    duplicate.write_text(config.read_text().replace("en-us", "de"))
    with pytest.raises(InputError, match=r"voice\.json, voice\.onnx\.json.*Set `config`"):
        create_backend(checkpoint)
    assert create_backend(checkpoint, config=duplicate).describe()["config"] == duplicate.name

    with pytest.raises(InputError, match="no voice config"):
        create_backend(shutil.copy(checkpoint, tmp_path))


def test_conflicting_options_are_rejected(checkpoint, released_voice):
    for options, message in [
        ({}, "either `model`"),
        ({"model": released_voice, "checkpoint": checkpoint}, "either `model`"),
        ({"model": released_voice, "config": checkpoint.with_name("voice.json")}, "only"),
        ({"checkpoint": checkpoint, "speaker": "ann"}, "one speaker only"),
    ]:
        with pytest.raises(InputError, match=message):
            create("backend", {"name": "piper", **options})
    with pytest.raises(InputError, match="is a directory"):
        create_backend(checkpoint.parent).fingerprint()


def test_fingerprint_depends_on_content_and_options(checkpoint, content, tmp_path):
    config = checkpoint.with_name("voice.json")
    original = create_backend(checkpoint).fingerprint()
    moved_checkpoint = shutil.copy(checkpoint, tmp_path / "last.ckpt")
    assert create_backend(moved_checkpoint, config=config).fingerprint() == original

    fingerprints = {original, create_backend(checkpoint, trim_silence=False).fingerprint()}
    config.write_text(config.read_text().replace("en-us", "de"))
    fingerprints.add(create_backend(checkpoint).fingerprint())
    content["state_dict"]["model_g.dec.conv_pre.bias"] = torch.ones(16)
    torch.save(content, checkpoint)
    fingerprints.add(create_backend(checkpoint).fingerprint())
    assert len(fingerprints) == 4


def test_loss_family_depends_on_latent_size(checkpoint, content):
    families = []
    for changes in ({}, {"n_layers": 2}, {"inter_channels": 8}):
        content["hyper_parameters"] |= changes
        torch.save(content, checkpoint)
        families.append(create_backend(checkpoint).loss_family)
    assert families[0] == families[1] != families[2]


@pytest.mark.slow
def test_loading_imports_no_training_dependency(checkpoint):
    code = """
import sys, tts_audit
backend = tts_audit.create("backend", {"name": "piper", "checkpoint": sys.argv[1]})
backend.load(), backend.load_loss_model()
assert not {"lightning", "pytorch_lightning", "librosa"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code, checkpoint], check=True)


@pytest.mark.slow
def test_trainer_directory_is_audited_as_sweep(checkpoint, content, random_tone_corpus, tmp_path):
    base = shutil.copy(checkpoint, tmp_path / "base.ckpt")
    for step, name in [(40, checkpoint.name), (80, "epoch=19-val_mel=0.3127.ckpt")]:
        content["state_dict"]["model_g.enc_p.proj.bias"] = torch.full([8], step / 400)
        torch.save(content | {"global_step": step}, checkpoint.with_name(name))
    header, *rows = random_tone_corpus.read_text().splitlines()
    data = {}
    for group, group_rows in [("members", rows[:10]), ("nonmembers", rows[10:20])]:
        data[group] = tmp_path / f"{group}.csv"
        lines = [f"{random_tone_corpus.parent}/{row}" for row in group_rows]
        data[group].write_text("\n".join([header, *lines]))

    results = tts_audit.run(
        {
            "output": tmp_path / "out",
            "target": {"name": "piper", "checkpoint": checkpoint.parent},
            "base": {
                "name": "piper",
                "checkpoint": base,
                "config": checkpoint.with_name("voice.json"),
            },
            "data": data,
            "attacks": [{"probe": {"name": "loss", "passes": 1}}],
        }
    )
    assert [model["training"]["steps"] for model in results["models"]] == [40, 80]
    assert [result["failures"]["members"]["lost_rows"] for result in results["results"]] == [0, 0]
