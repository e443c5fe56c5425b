"""LoRA in the training loop, and a PEFT directory as the target."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tts_audit
from tts_audit import InputError, Lora, Recipe, TrainableBackend, Training, create
from tts_audit.audit import check
from tts_audit.testing import sample_records
from tts_audit_mini.backend import Mini

LOSS = {"probe": "loss", "shadows": 0}
CORPUS = {"format": "generated", "speakers": 20, "sentences": 8}


class NonAdaptableBackend(TrainableBackend):
    """A backend without the `adapter` option."""

    name = "plain"
    checkpoint: tts_audit.InputPath | None = None
    recipe = property(lambda self: Recipe(learning_rate=1e-5))

    def load(self):
        return Mini(checkpoint=self.checkpoint).load()

    def load_for_training(self):
        return Mini(checkpoint=self.checkpoint).load_for_training()

    def tuned(self, directory):
        return NonAdaptableBackend(checkpoint=directory)


@pytest.fixture(scope="module")
def run_lora_experiment(tmp_path_factory, patch_sentence_length, write_cohort_manifests):
    """Return a function that returns the results, the checkpoints by role, and the manifests."""

    def run(**options):
        output = tmp_path_factory.mktemp("lora") / "out"
        config = {"output": output, "base": "mini", "attacks": [LOSS], **options}
        with patch_sentence_length():
            results = tts_audit.run(config)
            manifests = write_cohort_manifests(config, output.parent)
        models = results["provenance"]["models"]
        checkpoints = {m["role"]: output / m["checkpoint"] for m in models if m["checkpoint"]}
        return results, checkpoints, manifests

    return run


@pytest.fixture(scope="module")
def converged(run_lora_experiment):
    """Return an experiment that trains until the adapter leaks."""
    return run_lora_experiment(
        data={"corpus": CORPUS},
        pretrain={"speakers": 4, "epochs": 25},
        finetune={"epochs": 40, "lora": {"rank": 16}},
    )


@pytest.fixture(scope="module")
def tuned(run_lora_experiment):
    """Return a minimal experiment, for tests that need only an adapter and its base."""
    return run_lora_experiment(
        data={"corpus": CORPUS | {"speakers": 8, "sentences": 3}},
        pretrain={"speakers": 2, "epochs": 1},
        finetune={"epochs": 1, "lora": {"rank": 2}},
        controls=False,
    )


@pytest.fixture
def adapter(tuned, tmp_path):
    return shutil.copytree(tuned[1]["victim"], tmp_path / "adapter")


@pytest.mark.slow
def test_lora_leak_is_detected_and_only_adapter_is_stored(converged):
    results, models, _ = converged
    [result] = results["results"]
    assert result["auc"] >= 0.8
    assert result["verdict"] == "leak"
    assert {c["status"] for c in results["controls"] if c["name"] == "base"} == {"passed"}
    [weights] = models["victim"].glob("*.safetensors")
    assert all(".lora_" in key for key in load_file(weights))


@pytest.mark.slow
def test_peft_loads_adapter_with_equal_loss(converged):
    from peft import PeftModel

    _, models, _ = converged
    actual = create("backend", {"name": "mini", "adapter": models["victim"]}).load_for_training()
    expected = Mini(checkpoint=models["base"]).load_for_training()
    PeftModel.from_pretrained(expected.module, models["victim"])
    example = actual.example(record := sample_records()[0], record.audio())
    torch.testing.assert_close(actual.loss([example]), expected.loss([example]), rtol=1e-4, atol=0)


@pytest.mark.slow
def test_adapter_is_audited_against_inferred_base(converged, run_audit, tmp_path):
    expected, checkpoints, lists = converged
    adapter = shutil.copytree(checkpoints["victim"], tmp_path / "adapter")
    results, _ = run_audit(target={"name": "mini", "adapter": adapter}, data=lists, attacks=[LOSS])
    assert results["results"][0]["auc"] == pytest.approx(expected["results"][0]["auc"], abs=0.02)
    assert {model["role"] for model in results["provenance"]["models"]} == {"target", "base"}


def test_adapter_for_other_base_is_rejected(tuned, run_audit, adapter, tmp_path):
    Mini().load_for_training().save(tmp_path)
    other = {"name": "mini", "checkpoint": tmp_path / "mini.safetensors"}
    for models in (
        {"target": other | {"adapter": adapter}},
        {"target": {"name": "mini", "adapter": adapter}, "base": other},
    ):
        with pytest.raises(InputError) as error:
            run_audit(**models, data=tuned[2], attacks=[LOSS])
        assert error.value.code == "adapter_mismatch"
    (adapter / "adapter_base.json").unlink()
    with pytest.raises(InputError, match=r"trained on .*, not on") as error:
        create("backend", other | {"adapter": adapter})
    assert error.value.code == "invalid_config"


@pytest.mark.parametrize(
    "damage",
    [
        lambda tensors: dict(list(tensors.items())[1:]),
        lambda tensors: dict(list(tensors.items())[2:]),
        lambda tensors: tensors | {"base_model.model.other.weight": torch.zeros(1)},
        lambda tensors: {key.replace("base_model.model", "x"): t for key, t in tensors.items()},
        lambda tensors: {key: tensor[:1].clone() for key, tensor in tensors.items()},
        lambda tensors: {key: tensor * torch.nan for key, tensor in tensors.items()},
        lambda tensors: {},
    ],
)
def test_adapter_with_mismatched_weights_is_rejected(adapter, damage):
    (adapter / "adapter_base.json").unlink()
    file = adapter / "adapter_model.safetensors"
    save_file(damage({key: tensor.clone() for key, tensor in load_file(file).items()}), file)
    with pytest.raises(InputError) as error:
        create("backend", {"name": "mini", "adapter": adapter}).load()
    assert error.value.code == "adapter_mismatch"


def test_directory_and_layer_errors_name_cause(adapter, tuned):
    with pytest.raises(InputError, match="`adapter`") as error:
        create("backend", {"name": "mini", "checkpoint": adapter})
    assert error.value.code == "invalid_config"
    with pytest.raises(InputError, match="PEFT directory") as error:
        create("backend", {"name": "mini", "adapter": tuned[1]["base"]})
    assert error.value.code == "invalid_config"
    settings = adapter / "adapter_config.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"megatron_config": {"a": 1}})
    )
    with pytest.raises(InputError) as error:
        create("backend", {"name": "mini", "adapter": adapter}).load()
    assert error.value.code == "unsupported_adapter"
    with pytest.raises(InputError, match="'output'") as error:
        Training(Mini().load_for_training(), Recipe(lora=Lora(layers=["outpt"])), sample_records())
    assert error.value.code == "unknown_layer"


def test_lora_resume_is_exact_and_base_is_frozen():
    def create_training():
        recipe = Recipe(steps=4, learning_rate=0.01, batch_size=1, lora=Lora(dropout=0.1))
        return Training(Mini().load_for_training(), recipe, sample_records(), seed=3)

    uninterrupted, first, second = (create_training() for _ in range(3))
    list(uninterrupted.run())
    list(first.run(2))
    second.load_state_dict(first.state_dict())
    list(second.run())
    weights = uninterrupted.trainee.module.state_dict()
    torch.testing.assert_close(second.trainee.module.state_dict(), weights, rtol=0, atol=0)
    frozen = {k.replace(".base_layer", ""): v for k, v in weights.items() if ".lora_" not in k}
    torch.testing.assert_close(frozen, Mini().load_for_training().module.state_dict())


@pytest.mark.slow
def test_lora_sweeps_and_stacks_with_training_defenses(run_audit, experiment, tmp_path):
    pytest.importorskip("tts_audit_dpsgd")
    experiment["finetune"] = {"epochs": 1, "lora": {"rank": [2, 4]}}
    results, _ = run_audit(
        **experiment,
        split={"records": 4},
        attacks=[LOSS],
        defenses=["early-stopping", {"name": "dpsgd", "epsilon": 8}],
        quality={"clips": 0},
    )
    actual = {(result["defense"], result["sweep"]["lora.rank"]) for result in results["results"]}
    assert actual == {(d, r) for d in ("none", "early-stopping", "dpsgd") for r in (2, 4)}
    stored = [*(tmp_path / "out/store/models").glob("*/*.safetensors")]
    assert [path.name for path in stored] == ["adapter_model.safetensors"] * 6
    assert len({path.read_bytes() for path in stored}) >= 4


@pytest.mark.slow
def test_backend_without_adapter_option_trains_with_lora(run_audit, experiment, tmp_path):
    config = experiment | {"attacks": [LOSS], "finetune": {"epochs": 2, "lora": {}}}
    results, rows = run_audit(**config | {"base": NonAdaptableBackend()})
    assert not [*(tmp_path / "out").rglob("mini.safetensors")]
    assert len({row["score"] for row in rows}) == len(rows)
    assert "exactly as the base" not in json.dumps(results)
    [finetune] = check(config | {"base": NonAdaptableBackend()}).finetunes
    assert finetune.recipe.learning_rate == 2e-4
