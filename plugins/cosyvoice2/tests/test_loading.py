"""Tests of locating the source, reading trainer checkpoints and rejecting unsafe files."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

from tts_audit import InputError, content_hash, create


def create_backend(spec, **options):
    return create("backend", {**spec, **options})


@pytest.fixture
def perturb_weights(model_directory):
    """Return a function that loads a network's weights with a small offset, like a fine-tune."""
    return lambda part: {
        key: tensor + 1e-3 for key, tensor in torch.load(model_directory / f"{part}.pt").items()
    }


@pytest.mark.slow
def test_backend_imports_lazily_and_has_no_side_effects(backend_spec):
    script = f"""
import logging, os, sys, tts_audit
backend = tts_audit.create("backend", {backend_spec!r})
tts_audit.create("backend", "cosyvoice2").recipe
assert not {{"torch", "transformers", "onnxruntime", "cosyvoice"}} & set(sys.modules)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
backend.load()
assert (logging.root.level, logging.root.handlers) == (logging.WARNING, [])
assert os.environ["onnx_path"] == "missing"
assert not {{"modelscope", "wetext", "lightning", "hyperpyyaml"}} & set(sys.modules)
"""
    environment = {**os.environ, "onnx_path": "missing", "ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_trainer_checkpoints_load_without_modification(
    backend_spec, model_directory, perturb_weights, tmp_path
):
    llm, flow, hift = perturb_weights("llm"), perturb_weights("flow"), perturb_weights("hift")
    paths = [tmp_path / name for name in ("epoch_3_whole.pt", "epoch_7_whole", "init.pt")]
    torch.save({**llm, "epoch": 3, "step": 90}, paths[0])
    paths[1].mkdir()
    deepspeed = {"module": flow, "sparse_tensor_module_names": set(), "epoch": 7}
    torch.save(deepspeed, paths[1] / "mp_rank_00_model_states.pt")
    gan = {f"generator.{key}": tensor for key, tensor in hift.items()}
    torch.save({**gan, "discriminator.mpd.bias": torch.ones(1), "step": 1}, paths[2])
    original_hashes = content_hash(tmp_path), content_hash(model_directory)

    tuned = create_backend(backend_spec, checkpoint=paths)
    loaded = tuned.load()

    assert loaded.token_generator.llm.speech_embedding.weight.cpu().equal(
        llm["speech_embedding.weight"]
    )
    assert loaded.flow.input_embedding.weight.cpu().equal(flow["input_embedding.weight"])
    assert loaded.vocoder.conv_pre.bias.cpu().equal(hift["conv_pre.bias"])
    assert tuned.describe()["weights"]["llm"] == str(paths[0])
    assert original_hashes == (content_hash(tmp_path), content_hash(model_directory))


@pytest.mark.parametrize(
    ("change", "expected_code", "expected_name"),
    [
        (lambda state: state.pop("llm_embedding.weight"), "checkpoint_mismatch", "llm_embedding"),
        (lambda state: state.update(lora=torch.ones(1)), "checkpoint_mismatch", "lora"),
        (lambda state: state.update(hook=os.getcwd), "unreadable_checkpoint", "llm.pt"),
        (dict.clear, "invalid_checkpoint", "llm.pt"),
    ],
)
def test_invalid_checkpoint_raises(
    backend_spec, perturb_weights, tmp_path, change, expected_code, expected_name
):
    change(state := perturb_weights("llm"))
    torch.save(state, tmp_path / "llm.pt")
    with pytest.raises(InputError, match=expected_name) as error:
        create_backend(backend_spec, checkpoint=tmp_path).load()
    assert error.value.code == expected_code


def test_ambiguous_checkpoints_raise(backend_spec, model_directory, tmp_path):
    epochs = [shutil.copy(model_directory / "llm.pt", tmp_path / f"epoch_{n}.pt") for n in (1, 2)]
    with pytest.raises(InputError) as error:
        create_backend(backend_spec, checkpoint=epochs).describe()
    assert error.value.code == "ambiguous_checkpoint"
    with pytest.raises(InputError) as error:
        create_backend(backend_spec, checkpoint=tmp_path).fingerprint()
    assert error.value.code == "missing_model_file"


@pytest.mark.parametrize(
    ("name", "expected_code"),
    [
        ("hift.pt", "unreadable_checkpoint"),
        ("campplus.onnx", "missing_model_file"),
        ("CosyVoice-BlankEN/vocab.json", "invalid_tokenizer"),
    ],
)
def test_missing_file_raises(create_modified_backend, name, expected_code):
    with pytest.raises(InputError, match=name.partition("/")[0]) as error:
        create_modified_backend({name: None}).load()
    assert error.value.code == expected_code


@pytest.mark.parametrize("tag", ["!apply:os.mkdir", "!!python/object/apply:os.mkdir"])
def test_loading_executes_no_code_from_yaml(create_modified_backend, tmp_path, tag):
    call = f"{tag} [{tmp_path / 'ran'}]"
    create_modified_backend({"cosyvoice2.yaml": lambda text: f"{text}__first: {call}"}).load()
    with pytest.raises(InputError, match=r"os\.mkdir") as error:
        create_modified_backend(
            {"cosyvoice2.yaml": lambda text: text.replace("24000", call)}
        ).load()
    assert error.value.code == "invalid_model_config"
    assert not (tmp_path / "ran").exists()


def test_qwen_config_cannot_select_custom_code(create_modified_backend):
    def create_with_config(**keys):
        def change(text):
            return json.dumps(json.loads(text) | keys)

        return create_modified_backend({"CosyVoice-BlankEN/config.json": change})

    with pytest.raises(InputError) as error:
        create_with_config(auto_map={"AutoConfig": "custom.Config"}).load()
    assert error.value.code == "custom_code"
    qwen = create_with_config(attn_implementation="eager").load().token_generator.llm.llm.model
    assert qwen.config._attn_implementation == "sdpa"


def test_fingerprint_depends_on_weights_and_source_not_tune(
    backend_spec, create_modified_backend, source, perturb_weights, tmp_path
):
    clone = tmp_path / "clone"
    for package in source.cosyvoice, source.matcha:
        shutil.copytree(package, clone / package.name, ignore=shutil.ignore_patterns("*.pyc"))
    original = create_backend(backend_spec).fingerprint()
    assert create_modified_backend({}).fingerprint() == original
    assert create_backend(backend_spec, tune="flow", source=clone).fingerprint() == original

    (clone / "matcha/utils/audio.py").write_text("")
    torch.save(perturb_weights("llm"), tmp_path / "llm.pt")
    changed = [
        create_backend(backend_spec, source=clone),
        create_backend(backend_spec, checkpoint=tmp_path / "llm.pt"),
        create_modified_backend(
            {"cosyvoice2.yaml": lambda text: text.replace("top_k: 25", "top_k: 5")}
        ),
        create_modified_backend({"hift.pt": None}),
    ]
    assert len({original, *(item.fingerprint() for item in changed)}) == 5
    with pytest.raises(InputError) as error:
        changed[0].load()
    assert error.value.code == "conflicting_sources"


def test_invalid_source_error_includes_hint(backend_spec, tmp_path):
    with pytest.raises(InputError, match="git clone --recursive") as error:
        create_backend(backend_spec, source=tmp_path).load()
    assert error.value.code == "missing_source"
    (tmp_path / "cosyvoice/llm").mkdir(parents=True)
    (tmp_path / "cosyvoice/llm/llm.py").touch()
    with pytest.raises(InputError, match="git submodule update") as error:
        create_backend(backend_spec, source=tmp_path).load()
    assert error.value.code == "missing_source"
