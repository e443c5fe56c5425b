import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from tts_audit import InputError, content_hash

HEAD_WEIGHT_KEY = "gpt.mel_head.weight"


@pytest.fixture
def release_copy(release_directory, tmp_path):
    return shutil.copytree(release_directory, tmp_path / "model_copy")


def read_state_dict(directory):
    return torch.load(directory / "model.pth")["model"]


def test_trainer_run_directory_loads(create_backend, release_directory, upstream_trainer, tmp_path):
    from trainer.io import save_model

    optimizer = upstream_trainer.get_optimizer()
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [9])
    best_path, config = tmp_path / "best_model.pth", upstream_trainer.config
    states = {"optimizer": [optimizer], "scheduler": [scheduler]}
    save_model(config, upstream_trainer, best_path, current_step=40, epoch=1, **states)
    checkpoint = torch.load(best_path)
    checkpoint["model"][f"xtts.{HEAD_WEIGHT_KEY}"] *= 2
    torch.save(checkpoint, best_path)
    config.save_json(tmp_path / "config.json")
    (tmp_path / "checkpoint_1000.pth").touch()

    backend = create_backend(checkpoint=tmp_path)
    assert torch.equal(
        backend.load().network.state_dict()[HEAD_WEIGHT_KEY],
        2 * read_state_dict(release_directory)[HEAD_WEIGHT_KEY],
    )
    facts = backend.describe()
    assert (facts["file"], facts["step"]) == ("best_model.pth", 40)
    assert facts["sampling"]["repetition_penalty"] == 5 != config.repetition_penalty
    assert "checkpoint_1000.pth was not audited" in facts["caveat"]
    assert "caveat" not in create_backend().describe()
    assert backend.get_training_step() == 40
    assert create_backend().get_training_step() is None
    sampled_indices = np.random.default_rng(0).integers(990, size=(200, 40 * config.batch_size))
    expected = 1000 - np.mean([len(set(rows)) for rows in sampled_indices])
    assert backend.count_withheld(1000) == pytest.approx(expected, abs=3)


def test_directory_without_best_model_resolves_to_latest_checkpoint(create_backend, tmp_path):
    with pytest.raises(InputError, match="contains no best_model"):
        create_backend(checkpoint=tmp_path)
    for step in (900, 1000):
        (tmp_path / f"checkpoint_{step}.pth").touch()
    assert create_backend(checkpoint=tmp_path).checkpoint.name == "checkpoint_1000.pth"


def test_legacy_release_format_loads_without_modification(
    create_backend, release_directory, release_copy
):
    from TTS.tts.configs.xtts_config import XttsConfig
    from TTS.tts.models import xtts as upstream

    legacy_state = {
        key.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): value
        for key, value in read_state_dict(release_directory).items()
    }
    legacy_state["gpt.gpt.wte.weight"] = legacy_state["gpt.gpt_inference.embeddings.weight"] = (
        legacy_state[HEAD_WEIGHT_KEY]
    )
    with pytest.MonkeyPatch.context() as patch:
        for legacy in (upstream.XttsArgs, upstream.XttsAudioConfig):
            patch.setattr(legacy, "__module__", upstream.__name__)
        torch.save({"model": legacy_state, "config": XttsConfig()}, release_copy / "model.pth")
    original_hash = content_hash(release_copy)
    loaded = create_backend(model=str(release_copy)).load_for_training().network.state_dict()
    torch.testing.assert_close(loaded, read_state_dict(release_directory), check_device=False)
    assert content_hash(release_copy) == original_hash


@pytest.mark.parametrize("key", [HEAD_WEIGHT_KEY, "gpt.text_embedding.weight", "mel_stats"])
def test_missing_tensor_raises(create_backend, release_directory, tmp_path, key):
    state_dict = read_state_dict(release_directory)
    del state_dict[key]
    torch.save({"model": state_dict}, tmp_path / "model.pth")
    with pytest.raises(InputError, match=key) as error:
        create_backend(checkpoint=tmp_path).load()
    assert error.value.code == "checkpoint_mismatch"


def test_training_requires_complete_codec(create_backend, release_copy):
    codec = torch.load(release_copy / "dvae.pth")
    del codec["encoder.0.0.weight"]
    torch.save(codec, release_copy / "dvae.pth")
    with pytest.raises(InputError, match=r"encoder\.0\.0\.weight") as error:
        create_backend(model=str(release_copy)).load_for_training()
    assert error.value.code == "checkpoint_mismatch"
    (release_copy / "dvae.pth").unlink()
    assert create_backend(model=str(release_copy)).fingerprint() != create_backend().fingerprint()
    with pytest.raises(InputError, match=r"dvae\.pth") as error:
        create_backend(model=str(release_copy)).load_for_training()
    assert error.value.code == "missing_model_file"


def test_mismatched_vocabulary_raises(create_backend, tmp_path):
    from tts_audit_xtts.testing import write_vocabulary

    write_vocabulary(tmp_path / "other.json", "abc")
    with pytest.raises(InputError, match="`vocab`") as error:
        create_backend(vocab=tmp_path / "other.json").load()
    assert error.value.code == "vocabulary_mismatch"


def test_loading_executes_no_code_from_pickle(create_backend, tmp_path):
    class MkdirPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": {}, "config": MkdirPayload()}, tmp_path / "best_model.pth")
    with pytest.raises(InputError) as error:
        create_backend(checkpoint=tmp_path).load()
    assert error.value.code == "unreadable_checkpoint"
    assert not (tmp_path / "made").exists()


def test_fingerprint_covers_all_used_files_and_settings(create_backend, release_copy):
    backend = create_backend(model=str(release_copy), batch_size=2)
    fingerprints = [backend.fingerprint(), create_backend(top_k=3).fingerprint()]
    assert fingerprints[0] == create_backend().fingerprint()
    for name in ("model.pth", "vocab.json", "dvae.pth", "mel_stats.pth"):
        with (release_copy / name).open("ab") as file:
            file.write(b" ")
        fingerprints.append(backend.fingerprint())
    config = json.loads((release_copy / "config.json").read_text())
    (release_copy / "config.json").write_text(json.dumps(config | {"gpt_cond_chunk_len": 5}))
    assert len({*fingerprints, backend.fingerprint()}) == 7


SIDE_EFFECT_SCRIPT = """
import os, sys, tts_audit
default = tts_audit.create("backend", "xtts")
default.to_config(), default.limits, default.training_limits, default.recipe
assert not {"torch", "TTS", "huggingface_hub"} & set(sys.modules)

import numpy, torch
connections = []
sys.addaudithook(lambda event, args: event == "socket.connect" and connections.append(args))
torch.set_num_threads(2)
state = torch.get_rng_state()
backend = tts_audit.create("backend", {"name": "xtts", "model": sys.argv[1]})
backend.load_for_training()
assert torch.get_num_threads() == 2
torch.set_num_threads(1)
clip = tts_audit.Audio(numpy.sin(numpy.arange(8000, dtype="f")), 16000)
backend.load().speak(tts_audit.Prompt("a secret", clip, "a secret"), [0])
assert torch.equal(state, torch.get_rng_state())
assert not connections and "COQUI_TOS_AGREED" not in os.environ
"""


@pytest.mark.slow
def test_backend_has_no_side_effects_in_new_process(release_directory, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "COQUI_TOS_AGREED"}
    process = subprocess.run(
        [sys.executable, "-c", SIDE_EFFECT_SCRIPT, release_directory],
        env=environment | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "secret" not in process.stdout + process.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
