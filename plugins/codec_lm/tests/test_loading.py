"""Tests of loading the output of the official scripts and Unsloth, and invalid directories."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from tts_audit import InputError, Record, create, device

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def load_upstream_model(spec):
    from transformers import CsmForConditionalGeneration, LlamaForCausalLM

    model_class = CsmForConditionalGeneration if spec["name"] == "csm" else LlamaForCausalLM
    return model_class.from_pretrained(spec["model"])


def build_peft_model(spec, **settings):
    """Return a LoRA model with random updates, except in CSM's codec, which is never trained."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=4, lora_alpha=8, target_modules=PROJECTIONS, **settings)
    model = get_peft_model(load_upstream_model(spec), config)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and "codec_model" not in name:
            parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def compute_loss(make_clip):
    def measure(spec):
        trainee = create("backend", spec).load_for_training()
        return trainee.loss([trainee.example(Record("", b"", "Hello."), make_clip(0.5))]).item()

    return measure


def test_adapter_resolves_base_and_matches_merged_model(backend_spec, compute_loss, tmp_path):
    model = build_peft_model(backend_spec)
    model.save_pretrained(tmp_path / "lora")
    model.merge_and_unload().save_pretrained(tmp_path / "checkpoint-60", max_shard_size="50KB")
    spec_without_model = {key: value for key, value in backend_spec.items() if key != "model"}
    adapter_loss = compute_loss(spec_without_model | {"adapter": tmp_path / "lora"})
    assert adapter_loss == pytest.approx(
        compute_loss(backend_spec | {"checkpoint": tmp_path / "checkpoint-60"})
    )
    assert adapter_loss != pytest.approx(compute_loss(backend_spec), rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*tie")
def test_orpheus_adapter_keeps_untied_head_and_embeddings(backend_specs, create_backend, tmp_path):
    settings = {"modules_to_save": ["lm_head", "embed_tokens"], "use_rslora": True}
    model = build_peft_model(backend_specs["orpheus"], task_type="CAUSAL_LM", **settings)
    model.save_pretrained(tmp_path / "lora")
    tokens = torch.tensor([[128259, 5, 9, 130_000]])
    expected, tokens = model(tokens).logits.to(device()), tokens.to(device())
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    update_json(tmp_path / "merged/config.json", tie_word_embeddings=True)  # As in older versions.
    for options in ({"adapter": tmp_path / "lora"}, {"checkpoint": tmp_path / "merged"}):
        trainee = create_backend("orpheus", **options).load_for_training()
        torch.testing.assert_close(trainee.module(tokens).logits, expected, atol=1e-4, rtol=0)
        trainee.save(tmp_path / "saved")
        reloaded = create_backend("orpheus", checkpoint=tmp_path / "saved").load_for_training()
        torch.testing.assert_close(reloaded.module(tokens).logits, expected, atol=1e-4, rtol=0)


def test_adapter_rejects_other_base_but_accepts_mirror(backend_specs, tmp_path):
    build_peft_model(backend_specs["orpheus"]).save_pretrained(tmp_path)
    update_json(
        tmp_path / "adapter_config.json", base_model_name_or_path="unsloth/orpheus-3b-0.1-ft"
    )
    spec = {"name": "orpheus", "adapter": tmp_path}
    assert create("backend", spec).model == "unsloth/orpheus-3b-0.1-ft"
    assert create("backend", spec | {"model": "canopylabs/orpheus-3b-0.1-ft"}).adapter
    with pytest.raises(
        InputError, match=r"trained on unsloth/orpheus-3b-0.1-ft, not on canopy"
    ) as error:
        create("backend", spec | {"model": "canopylabs/orpheus-3b-0.1-pretrained"})
    assert error.value.code == "invalid_config"
    update_json(tmp_path / "adapter_config.json", base_model_name_or_path="/content/orpheus")
    with pytest.raises(InputError, match="`model`") as error:
        create("backend", spec)
    assert error.value.code == "invalid_config"


def test_partial_epoch_has_caveat_and_withheld_clips(backend_spec, tmp_path):
    (tmp_path / "trainer_state.json").write_text('{"global_step": 60, "epoch": 0.2}')
    facts = create("backend", backend_spec | {"checkpoint": tmp_path}).describe()
    assert facts["step"] == 60
    assert create("backend", backend_spec | {"checkpoint": tmp_path}).get_training_step() == 60
    assert create("backend", backend_spec).get_training_step() is None
    assert "never saw some" in facts["caveat"]
    assert create("backend", backend_spec | {"checkpoint": tmp_path}).count_withheld(1000) == 800


@pytest.mark.parametrize("error_kind", ["missing", "unexpected", "mismatched"])
def test_incomplete_weights_raise(backend_spec, error_kind, tmp_path):
    file = shutil.copytree(backend_spec["model"], tmp_path / "model") / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    key = next(key for key in tensors if "up_proj" in key)
    if error_kind == "missing":
        del tensors[key]
    elif error_kind == "unexpected":
        tensors[f"{key}.lora_A"] = torch.zeros(3, 3)
    else:
        tensors[key] = torch.zeros(3, 3)
    save_file(tensors, file, {"format": "pt"})
    with pytest.raises(InputError, match=f"1 {error_kind} tensors") as error:
        create("backend", backend_spec | {"model": str(file.parent)}).load()
    assert error.value.code == "checkpoint_mismatch"


def test_loading_executes_no_code_from_model_directory(backend_spec, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    directory = shutil.copytree(backend_spec["model"], tmp_path / "model")
    (directory / "custom_code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    update_json(directory / "config.json", auto_map={"AutoModelForCausalLM": "custom_code.Model"})
    backend = create("backend", backend_spec | {"model": str(directory)})
    backend.load()
    (directory / "model.safetensors").unlink()
    torch.save({"weight": Payload()}, directory / "pytorch_model.bin")
    with pytest.raises(InputError) as error:
        backend.load()
    assert error.value.code == "unreadable_checkpoint"
    assert not (tmp_path / "ran").exists()
    assert "custom_code" not in sys.modules


def test_invalid_model_errors_name_the_cause(backend_specs, create_backend, tmp_path):
    with pytest.raises(InputError, match="llama") as error:
        create_backend("csm", model=backend_specs["orpheus"]["model"]).load()
    assert error.value.code == "wrong_model_type"
    with pytest.raises(InputError) as error:
        create_backend("orpheus", codec=backend_specs["csm"]["model"]).load()
    assert error.value.code == "invalid_codec"
    with pytest.raises(InputError, match=r"config\.json") as error:
        create_backend("csm", checkpoint=tmp_path).load()
    assert error.value.code == "missing_model_file"
    directory = shutil.copytree(backend_specs["csm"]["model"], tmp_path / "model")
    update_json(directory / "config.json", quantization_config={"load_in_4bit": True})
    with pytest.raises(InputError) as error:
        create_backend("csm", checkpoint=directory).load()
    assert error.value.code == "quantized_model"
