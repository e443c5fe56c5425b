"""Audits of a script: its config, its cache, and a model that gives only a loss."""

import json
import shutil
import sys

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import tts_audit
from tts_audit import AuditError, InputError, create
from tts_audit.cli import main

COUNT_CALLS = """
original_loss = compute_loss

def compute_loss(model, text, samples, sampling_rate, seed):
    with open("calls", "a") as file:
        file.write(".")
    if Path("broken").exists() and Path("calls").stat().st_size > 50:
        raise RuntimeError("broken")
    return original_loss(model, text, samples, sampling_rate, seed)
"""


@pytest.fixture
def loss_script(write_script, sources):
    return write_script(sources["compute_loss"])


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, arguments)


def test_loss_only_sweep_is_gated_without_generations(
    loss_script, write_checkpoint, member_texts, run_audit, tmp_path
):
    write_checkpoint("trainer/checkpoint-9/weights.bin", [])
    write_checkpoint("trainer/checkpoint-10/weights.bin", member_texts)
    target = create("backend", loss_script | {"checkpoint": tmp_path / "trainer"})
    audit = run_audit(target=target, base=loss_script, gate={"max_tpr": 0.6, "at_fpr": 0.1})

    outcomes = [(model["training"]["steps"], model["gate"]) for model in audit["models"]]
    assert outcomes == [(9, "pass"), (10, "fail")]
    assert {result["method"] for result in audit["results"]} == {
        "losses calibrated on the base model"
    }
    assert {model["backend"] for model in audit["provenance"]["models"]} == {"script"}
    assert not (tmp_path / "out/store/generations").exists()
    assert not any(
        "export" in step or "defenses" in step for step in audit["summary"]["next_steps"]
    )


@pytest.mark.parametrize("is_leaking", [False, True])
def test_evaluate_losses_equals_audit(
    loss_script, write_checkpoint, member_texts, records, run_audit, is_leaking
):
    checkpoint = write_checkpoint("weights.json", member_texts[: 30 * is_leaking])
    specs = {"losses": loss_script | {"checkpoint": checkpoint}, "base_losses": loss_script}
    [expected] = run_audit(target=specs["losses"], base=loss_script)["results"]

    arguments = {}
    for group, group_records in records.items():
        prefix = group.removesuffix("s")
        arguments[f"{prefix}_durations"] = [record.audio().seconds for record in group_records]
        for name, spec in specs.items():
            model = create("backend", spec).load_loss_model()
            arguments[f"{prefix}_{name}"] = [model(r, r.audio(), 0) for r in group_records]
    actual = tts_audit.evaluate_losses(**arguments)

    assert (actual["verdict"] == "leak") is is_leaking
    # An audit also adjusts for features of the audio, which changes `adjusted` and the p-value.
    for key in actual.keys() - {"attack", "gate", "adjusted", "p_value"}:
        assert actual[key] == expected[key], key


def test_failed_run_keeps_finished_losses(
    write_script, sources, write_checkpoint, run_audit, tmp_path
):
    checkpoint = write_checkpoint("weights.json", [])
    target = write_script(sources["compute_loss"], COUNT_CALLS, checkpoint=checkpoint)
    models = {"target": target, "base": target | {"checkpoint": None}}
    (tmp_path / "broken").touch()
    with pytest.raises(AuditError, match="RuntimeError: broken"):
        run_audit(**models)
    (tmp_path / "broken").unlink()
    # Eight clips are computed twice, which shows that the loss ignores the seed.
    assert "Reused 42 of 240 losses" in run_audit(**models)["provenance"]["reuse"]
    call_count = (tmp_path / "calls").stat().st_size
    assert "Reused 240 of 240 losses" in run_audit(**models)["provenance"]["reuse"]
    assert (tmp_path / "calls").stat().st_size == call_count


def test_weights_that_the_script_names_are_never_served_from_the_cache(
    write_script, sources, write_checkpoint, member_texts, run_audit
):
    load_model = "def load_model(checkpoint): return json.loads(Path('weights.json').read_text())"
    target = write_script(sources["compute_loss"], load_model)
    write_checkpoint("weights.json", [])
    assert run_audit(target=target)["summary"]["verdict"] != "leak"
    write_checkpoint("weights.json", member_texts)
    assert run_audit(target=target)["summary"]["verdict"] == "leak"


@pytest.mark.slow
def test_script_is_audited_by_speech_and_loss_with_references(
    write_script, sources, write_checkpoint, member_texts, run_audit
):
    base = write_script(sources["compute_loss"], sources["synthesize"])
    audit = run_audit(
        target=base | {"checkpoint": write_checkpoint("weights.json", member_texts)},
        references=[write_script(sources["synthesize"], name="other.py")],
        attacks=[{"extractor": "mel", "repeats": 1}, {"probe": "loss"}],
    )
    speech, loss = audit["results"]
    assert speech["method"] == "calibrated on non-members and reference models"
    assert (loss["method"], loss["verdict"]) == ("losses calibrated on non-members", "leak")


def test_fingerprint_covers_script_local_imports_and_checkpoint(
    write_script, sources, write_checkpoint, tmp_path
):
    (tmp_path / "package").mkdir()
    (tmp_path / "helper.py").write_text("from package import layers")
    checkpoint = write_checkpoint("trained/weights.bin", [])
    spec = write_script(sources["compute_loss"], "import helper", checkpoint=tmp_path / "trained")
    fingerprints = [create("backend", spec).fingerprint()]
    for path in (checkpoint, "model.py", "helper.py", "package/layers.py", "unrelated.py"):
        with (tmp_path / path).open("a") as file:
            file.write("\n")
        fingerprints.append(create("backend", spec).fingerprint())
    assert len(set(fingerprints)) == 5
    assert fingerprints[-1] == fingerprints[-2]
    assert create("backend", spec | {"timeout": 9}).fingerprint() == fingerprints[-1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "not valid Python"),
        ("from library import synthesize", "must define load_model"),
        ("def compute_loss(text, samples, sampling_rate, seed): ...", "must take"),
        ("def synthesize(model, text, seed, voice): ...", "must take"),
    ],
)
def test_invalid_script_is_rejected(write_script, source, cause):
    with pytest.raises(InputError, match=cause):
        create("backend", write_script(source))


@pytest.mark.parametrize(
    ("config", "key"),
    [({"gate": {"ships": "endpoint"}}, "gate.ships"), ({"attacks": [{}]}, "needs speech")],
)
def test_speech_settings_are_rejected_for_loss_only_model(loss_script, run_audit, config, key):
    with pytest.raises(InputError, match=key):
        run_audit(target=loss_script, **config)


def test_interpreter_is_a_local_environment_before_a_command(loss_script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/bin/python").symlink_to(sys.executable)
    assert create("backend", loss_script | {"python": "env"}).python == f"{tmp_path}/env/bin/python"
    assert create("backend", loss_script | {"python": "sh"}).python == shutil.which("sh")
    with pytest.raises(InputError, match=r"python: .*absent does not exist"):
        create("backend", loss_script | {"python": "absent"})


def test_only_full_check_runs_the_template(run_command, data, write_checkpoint, tmp_path):
    assert run_command("init", "script").exit_code == 0
    write_checkpoint("out/checkpoint-500/weights.bin", [])
    with (tmp_path / "model.py").open("a") as file:
        file.write("open('executed', 'w')")
    overrides = [f"--set=data.{group}={path}" for group, path in data.items()]

    assert run_command("check", "--quick", *overrides).exit_code == 0
    assert not (tmp_path / "executed").exists()
    result = run_command("check", *overrides)
    assert (result.exit_code, "fill in load_model" in result.stderr) == (1, True)

    (tmp_path / "audit.yaml").unlink()
    assert run_command("init", "script").exit_code == 2
    assert not (tmp_path / "audit.yaml").exists()


def test_json_output_is_results_alone(
    run_command, loss_script, write_checkpoint, member_texts, data, tmp_path
):
    target = loss_script | {"checkpoint": write_checkpoint("weights.json", member_texts)}
    (tmp_path / "audit.yaml").write_text(yaml.dump({"target": target, "data": data, "gate": {}}))
    result = run_command("run", "--json")
    assert result.exit_code == 3
    assert json.loads(result.stdout) == json.loads(
        (tmp_path / "runs/audit/results.json").read_text()
    )


def test_recorded_selection_widens_the_gate_interval(
    loss_script, write_checkpoint, run_audit, tmp_path
):
    target = loss_script | {"checkpoint": write_checkpoint("trainer/weights.json", [])}
    tts_audit.record_selection(tmp_path / "trainer", 20)
    tts_audit.record_selection(tmp_path / "trainer", 2)
    gates = [
        run_audit(target=target, gate={"max_tpr": 0.5, "at_fpr": 0.1, **options})["gate"]
        for options in ({}, {"candidates": 1})
    ]
    assert [gate["candidates"] for gate in gates] == [20, 1]
    corrected, uncorrected = np.array([gate["checks"][-1]["interval"][1] for gate in gates])
    assert corrected > uncorrected + 0.05
