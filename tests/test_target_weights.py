"""Each set of weights in the target is audited or named."""

import shutil
from pathlib import Path

import pytest

import tts_audit
from tts_audit.config.loading import load_config
from tts_audit.config.target import infer_step
from tts_audit_report.annotations.recommendations import select_model

MODEL = ("mini.safetensors",)
ADAPTER = ("adapter_config.json", "adapter_model.safetensors")


@pytest.fixture
def load_target(tmp_path, monkeypatch):
    """Return a function that writes `layout` under `run-2` and loads that as the target."""
    monkeypatch.chdir(tmp_path)
    Path("list.csv").write_text("audio,text\n")

    def load(layout, option="checkpoint", value="run-2", group="members", name="mini"):
        for directory, names in layout.items():
            Path("run-2", directory).mkdir(parents=True, exist_ok=True)
            for file_name in names:
                Path("run-2", directory, file_name).write_text("{}")
        data = {group: "list.csv", "nonmembers": "list.csv"}
        target = load_config({"target": {"name": name, option: value}, "data": data}).target
        return [getattr(point.value, option).name for point in target], target

    return load


@pytest.mark.parametrize(("option", "files"), [("checkpoint", MODEL), ("adapter", ADAPTER)])
@pytest.mark.parametrize(
    "expected",
    [
        ["checkpoint-4", "run-2"],
        ["checkpoint-4", "checkpoint-final"],
        ["checkpoint-final", "run-2"],
        ["checkpoint-4", "checkpoint-10", "checkpoint-best", "final_v2", "run-2"],
    ],
    ids="+".join,
)
def test_final_weights_are_audited_last_and_chosen(load_target, option, files, expected):
    names, target = load_target({name.replace("run-2", "."): files for name in expected}, option)
    assert names == expected
    assert not target[0].warnings
    models = []
    for name, point in zip(names, target, strict=True):
        step = infer_step(point.value, {f"target.{k}": v for k, v in point.sweep.items()})
        training = {} if step is None else {"steps": step}
        models.append({"name": name, "defense": "none", "training": training, "quality": None})
    assert select_model(models) == expected[-1]


def test_lightning_files_are_audited_in_order_of_epoch(load_target):
    expected = ["epoch=9-val_mel=0.9999.ckpt", "epoch=10-val_mel=0.4312.ckpt", "last.ckpt"]
    names, target = load_target({"version_0/checkpoints": expected, "version_0": ["hparams.yaml"]})
    assert (names, target[0].warnings) == (expected, ())
    assert load_target({".": MODEL})[0] == ["run-2"]


def test_backend_object_is_expanded_like_a_mapping(load_target):
    _, expected = load_target({"checkpoint-4": MODEL, "checkpoint-10": MODEL, "x": ["voice.onnx"]})
    backend = tts_audit.create("backend", {"name": "mini", "checkpoint": "run-2"})
    data = {"members": "list.csv", "nonmembers": "list.csv"}
    actual = load_config({"target": backend, "data": data}).target
    assert [(p.value, p.warnings) for p in actual] == [(p.value, p.warnings) for p in expected]
    assert len(actual) == 2
    assert actual[0].warnings


def test_trainer_state_and_logs_are_not_weights(load_target):
    layout = {"checkpoint-4": (*MODEL, "optimizer.pt"), ".": ["training_args.bin"]}
    names, target = load_target(layout | {"checkpoint-logs": ["log.txt"]})
    assert (names, target[0].warnings) == (["checkpoint-4"], ())


@pytest.mark.parametrize(
    ("layout", "options", "expected_audited", "expected_named"),
    [
        (
            {"checkpoint-4": ADAPTER, "merged": MODEL},
            {"option": "adapter"},
            "checkpoint-4",
            "merged",
        ),
        ({"checkpoint-4": MODEL, ".": ["export.onnx"]}, {}, "checkpoint-4", "export.onnx"),
        ({"checkpoint-4": MODEL, "other/ema": MODEL}, {}, "checkpoint-4", "other"),
        ({"checkpoint-4": MODEL, ".": MODEL}, {"value": ["run-2"]}, "run-2", "checkpoint-4"),
        ({"checkpoint-4": MODEL, ".": MODEL}, {"group": "suspects"}, "run-2", "checkpoint-4"),
        ({".": ["model_4.pt", "model_last.pt"]}, {"name": "f5"}, "model_last.pt", "model_4.pt"),
    ],
)
def test_unaudited_weights_are_named(
    load_target, layout, options, expected_audited, expected_named
):
    names, target = load_target(layout, **options)
    assert names == [expected_audited]
    assert f"{Path('run-2', expected_named)}. No result" in target[0].warnings[0]


@pytest.mark.slow
def test_results_have_final_weights_and_warning(run_audit, write_clips, tmp_path):
    directory = tmp_path / "run-2"
    (directory / "checkpoint-4").mkdir(parents=True)
    tts_audit.create("backend", "mini").load_for_training().save(directory)
    shutil.copy(directory / MODEL[0], directory / "checkpoint-4")
    (directory / "exported").mkdir()
    (directory / "exported/voice.onnx").touch()
    data = {"members": write_clips("members", [0], range(2))[0]}
    data["nonmembers"] = write_clips("nonmembers", [0], range(2, 4))[0]
    target = {"name": "mini", "checkpoint": directory}
    results, _ = run_audit(target=target, data=data, quality={"clips": 0})
    assert [model["training"] for model in results["models"]] == [{"steps": 4}, {}]
    assert "run-2/exported" in str(results["summary"]["warnings"])
