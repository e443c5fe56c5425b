import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from tts_audit import InputError, content_hash

OUTPUT_WEIGHT_KEY = "transformer.proj_out.weight"


def load_output_weight(backend):
    return backend.load_for_training().module.state_dict()[OUTPUT_WEIGHT_KEY].cpu()


@pytest.fixture(scope="module")
def trainer_checkpoint(trainer_directory):
    return torch.load(trainer_directory / "model_last.pt", map_location="cpu")


def test_trainer_directory_defaults_to_online_weights(create_backend, trainer_directory):
    original_hash = content_hash(trainer_directory)
    backend = create_backend(checkpoint=trainer_directory)
    assert backend.describe() == {"file": "model_last.pt", "weights": "online", "updates": 60}
    assert backend.get_training_step() == 60
    assert create_backend().get_training_step() is None
    torch.testing.assert_close(
        load_output_weight(backend), 3 * load_output_weight(create_backend())
    )
    assert content_hash(trainer_directory) == original_hash


def test_ema_weights_lag_finetune_and_have_caveat(create_backend, trainer_directory):
    backend = create_backend(checkpoint=trainer_directory, weights="ema")
    torch.testing.assert_close(
        load_output_weight(backend), load_output_weight(create_backend()), rtol=0.01, atol=0
    )
    assert backend.describe()["weights"] == "ema"
    assert "EMA" in backend.describe()["caveat"]
    assert backend.fingerprint() != create_backend(checkpoint=trainer_directory).fingerprint()
    assert create_backend().describe() == {"file": "model_1250000.safetensors", "weights": "ema"}


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
@pytest.mark.parametrize(
    ("section", "kind", "missing_kind"),
    [("model_state_dict", "online", "ema"), ("ema_model_state_dict", "ema", "online")],
)
def test_pruned_checkpoint_kind_is_detected_from_keys(
    create_backend, trainer_checkpoint, tmp_path, suffix, section, kind, missing_kind
):
    path = tmp_path / f"pruned.{suffix}"
    if suffix == "pt":
        torch.save({"ema_model_state_dict": trainer_checkpoint[section]}, path)
    else:
        save_file(trainer_checkpoint[section], path)
    assert create_backend(checkpoint=path).describe()["weights"] == kind
    scale = 3 if kind == "online" else 1
    torch.testing.assert_close(
        load_output_weight(create_backend(checkpoint=path)),
        scale * load_output_weight(create_backend()),
        rtol=0.01,
        atol=0,
    )
    with pytest.raises(InputError, match=f"no {missing_kind} weights") as error:
        create_backend(checkpoint=path, weights=missing_kind).load()
    assert error.value.code == "missing_weight_set"


def test_symlinked_checkpoint_loads(create_backend, release_weights, tmp_path):
    link = tmp_path / "model.safetensors"
    link.symlink_to(shutil.copy(release_weights, tmp_path / "4f9a7c"))
    assert torch.equal(
        load_output_weight(create_backend(checkpoint=link)), load_output_weight(create_backend())
    )


def test_directory_resolves_to_latest_checkpoint_not_base_copy(create_backend, tmp_path):
    base = tmp_path / "pretrained_model_1250000.safetensors"
    base.touch()
    with pytest.raises(InputError, match="contains no model_last"):
        create_backend(checkpoint=tmp_path)
    with pytest.raises(InputError, match="copy of the base model"):
        create_backend(checkpoint=base)
    for name in ("model_900.pt", "model_1000.pt"):
        (tmp_path / name).touch()
    assert create_backend(checkpoint=tmp_path).checkpoint.name == "model_1000.pt"


@pytest.mark.parametrize("base", ["pretrained_model_1200000.pt", "model_1200000.pt"])
def test_older_release_finetune_requires_its_variant(create_backend, tmp_path, base):
    for name in (base, "model_10000.pt"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="variant: F5TTS_Base"):
        create_backend(checkpoint=tmp_path)
    assert (
        create_backend(checkpoint=tmp_path, variant="F5TTS_Base").checkpoint.name
        == "model_10000.pt"
    )


@pytest.mark.parametrize("key", [OUTPUT_WEIGHT_KEY, "transformer.text_embed.text_embed.weight"])
def test_missing_tensor_raises(create_backend, trainer_checkpoint, tmp_path, key):
    state_dict = {
        name: value for name, value in trainer_checkpoint["model_state_dict"].items() if name != key
    }
    save_file(state_dict, tmp_path / "incomplete.safetensors")
    with pytest.raises(InputError, match=key.removeprefix("transformer.")) as error:
        create_backend(checkpoint=tmp_path / "incomplete.safetensors").load()
    assert error.value.code == "checkpoint_mismatch"


def test_extended_vocabulary_is_required_and_found_next_to_checkpoint(
    create_backend, trainer_checkpoint, release_weights, tmp_path
):
    key = "transformer.text_embed.text_embed.weight"
    state_dict = dict(trainer_checkpoint["model_state_dict"])
    state_dict[key] = torch.cat([state_dict[key], state_dict[key][:1]])
    save_file(state_dict, tmp_path / "model_last.safetensors")
    with pytest.raises(InputError, match=r"2546.*2545") as error:
        create_backend(checkpoint=tmp_path).load()
    assert error.value.code == "vocabulary_mismatch"
    extended = release_weights.with_name("vocab.txt").read_bytes() + "ᚠ\n".encode()
    (tmp_path / "vocab.txt").write_bytes(extended.replace(b"\n", b"\r\n"))
    assert create_backend(checkpoint=tmp_path).load().flow.vocab_char_map["ᚠ"] == 2545


def test_loading_executes_no_code_from_pickle_or_yaml(create_backend, backend_spec, tmp_path):
    marker_path = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    torch.save({"model_state_dict": Payload()}, tmp_path / "model_last.pt")
    with pytest.raises(InputError) as error:
        create_backend(checkpoint=tmp_path).load()
    assert error.value.code == "unreadable_checkpoint"
    vocoder = shutil.copytree(backend_spec["vocoder"], tmp_path / "vocos")
    call = f"{{class_path: io.open, init_args: {{file: '{marker_path}', mode: w}}}}"
    (vocoder / "config.yaml").write_text(f"feature_extractor: {call}")
    with pytest.raises(InputError) as error:
        create_backend(vocoder=str(vocoder)).load()
    assert error.value.code == "invalid_model_config"
    assert not marker_path.exists()


def test_fingerprint_depends_on_content_not_path(
    create_backend, release_directory, release_weights, tmp_path
):
    release_copy = shutil.copytree(release_directory, tmp_path / "release_copy")
    backend = create_backend(model=str(release_copy), vocoder=str(release_copy / "vocos"))
    fingerprints = [backend.fingerprint(), create_backend(steps=5).fingerprint()]
    assert fingerprints[0] == create_backend().fingerprint()
    weights = release_copy / release_weights.relative_to(release_directory)
    save_file({key: value * 2 for key, value in load_file(release_weights).items()}, weights)
    fingerprints.append(backend.fingerprint())
    for path in (weights.with_name("vocab.txt"), *(release_copy / "vocos").iterdir()):
        path.write_bytes(path.read_bytes() + b"\n")
        fingerprints.append(backend.fingerprint())
    assert len(set(fingerprints)) == 6


@pytest.mark.slow
def test_backend_creation_imports_no_heavy_library():
    script = (
        "import sys, tts_audit; b = tts_audit.create('backend', 'f5');"
        "b.to_config(), b.limits, b.training_limits, b.recipe;"
        "sys.exit(bool({'torch', 'f5_tts', 'huggingface_hub'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
