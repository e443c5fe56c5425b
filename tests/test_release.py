"""Several checkpoints under one gate, and the commands that read a finished audit."""

import csv
from pathlib import Path

import pytest

import tts_audit
from tts_audit import InputError
from tts_audit.config.loading import load_config

GATE = {"max_tpr": 0.6, "at_fpr": 0.1}


@pytest.fixture
def data(write_clips):
    members, texts = write_clips("in", range(10), range(6))
    return {"members": members, "nonmembers": write_clips("out", range(10), range(6, 12))[0]}, texts


@pytest.fixture
def checkpoint_backend(echo_backend, data):
    """Return a backend whose checkpoints have memorized the members from step 300 on."""

    class CheckpointBackend(echo_backend):
        name = "staged"
        checkpoint: str = ""

        def load(self):
            step = int(self.checkpoint.removeprefix("step-") or 0)
            return Reseeded(memorized_texts=data[1] if step >= 300 else (), offset=step)

    class Reseeded(echo_backend):
        offset: int

        def speak(self, prompt, seeds):
            return super().speak(prompt, [seed + self.offset for seed in seeds])

    return CheckpointBackend


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_last_passing_checkpoint_is_chosen(
    run_audit, checkpoint_backend, echo_backend, data, monkeypatch
):
    monkeypatch.setitem(
        tts_audit.get_registry().components["backend"], "staged", [checkpoint_backend]
    )
    target = {"name": "staged", "checkpoint": ["step-20", "step-300", "step-100"]}
    config = {"base": "staged", "data": data[0], "gate": GATE, "quality": {"clips": 0}}
    results, _ = run_audit(target=target, **config)
    gates = {model["training"]["steps"]: model["gate"] for model in results["models"]}
    assert gates == {20: "pass", 100: "pass", 300: "fail"}
    assert "step-100" in results["gate"]["choice"]
    assert "last checkpoint that passes" in results["summary"]["next_steps"][0]
    assert "Set a `gate`" not in str(results["summary"])
    assert "training steps" in results.report.read_text()
    assert len(echo_backend.requests) == len(set(echo_backend.requests)), (
        "The base is queried once."
    )


@pytest.mark.slow
def test_defense_that_breaks_model_is_not_recommended(run_audit, echo_backend, data):
    class Garbling(tts_audit.ServingDefense):
        name = "garbling"

        def alter(self, prompt, rng):
            noise = rng.normal(0, 0.1, 8000).astype("f4")
            return tts_audit.Prompt("other words", tts_audit.Audio(noise, 16_000), "other words")

    config = {"data": data[0], "defenses": [Garbling()], "quality": {"clips": 0}}
    steps = run_audit(target=echo_backend(memorized_texts=data[1]), **config)[0]["summary"][
        "next_steps"
    ]
    assert steps[0].startswith("'garbling' can't be compared with the others. The target (garbl")
    assert "'garbling' leaks least" not in str(steps)


def test_directory_and_glob_list_checkpoints_in_order(data, tmp_path):
    for step in (100, 20, 3):
        (tmp_path / f"run/checkpoint-{step}").mkdir(parents=True)
    for path in ("run", "run/checkpoint-*"):
        target = {"name": "mini", "checkpoint": str(tmp_path / path)}
        names = [
            c.value.checkpoint.name for c in load_config({"target": target, "data": data[0]}).target
        ]
        assert names == ["checkpoint-3", "checkpoint-20", "checkpoint-100"]
    with pytest.raises(InputError, match=r"none-\*") as error:
        load_config({"target": {"name": "mini", "checkpoint": "none-*"}, "data": data[0]})
    assert error.value.code == "no_checkpoints"


@pytest.mark.slow
def test_exposed_lists_top_members_and_removal_note(run_audit, echo_backend, data, run_command):
    _, scores = run_audit(target=echo_backend(memorized_texts=data[1]), data=data[0])
    listed = run_command("exposed", "out", "--top", "5")
    members = sorted((r for r in scores if r["member"] == "1"), key=lambda r: -float(r["score"]))
    assert [r["id"] for r in csv.DictReader(listed.stdout.splitlines())] == [
        row["id"] for row in members[:5]
    ]
    assert "emoving" in listed.stderr
    assert len(run_command("exposed", "out", "--speakers").stdout.splitlines()) == 11


@pytest.mark.parametrize("recipe", [{}, {"lora": {"rank": 2}}], ids=["whole", "lora"])
@pytest.mark.slow
def test_exported_model_equals_audited_model(run_audit, experiment, run_command, recipe):
    results, _ = run_audit(**experiment | {"finetune": {"epochs": 2, **recipe}}, controls=False)
    assert "not passed a gate" in run_command("export", "out", "--output", "model").output
    assert "holds other files" in run_command("export", "out", "--output", "model").output
    audited = tts_audit.create("backend", results["models"][0]["backend"])
    exported = tts_audit.create("backend", {"name": "mini", "checkpoint": Path("model").absolute()})
    record = tts_audit.create("corpus", experiment["data"]["corpus"]).read().records[0]
    prompt = tts_audit.Prompt(record.text, record.audio(), record.text, "en")
    [actual], [expected] = (backend.load().speak(prompt, [1]) for backend in (exported, audited))
    assert actual.equals(expected)


def test_clean_confirms_on_terminal_before_deleting_model(run_audit, experiment, monkeypatch):
    from click.testing import CliRunner

    from tts_audit.cli import main

    directory = run_audit(**experiment, controls=False)[0].directory
    monkeypatch.setattr("tts_audit.cli.commands.is_interactive", lambda: True)
    declined = CliRunner().invoke(main, ["clean", str(directory)], input="n\n")
    assert "To delete" in declined.output
    assert [*directory.rglob("*.safetensors")]
    (directory / ".tts-audit").unlink()  # As in a copy that lost its dot files.
    assert CliRunner().invoke(main, ["clean", str(directory)], input="y\n").exit_code == 0
    assert not (directory / "store").exists()
    assert (directory / "results.json").exists()


@pytest.mark.slow
def test_other_reference_query_never_sends_recording(run_audit, echo_backend, data):
    requests, members = [], tts_audit.create("corpus", data[0]["members"]).read().records
    audio_by_text = {record.text: record.audio() for record in members}

    def speak(text, reference, reference_text):
        requests.append((text, reference_text))
        return audio_by_text.get(text, reference)

    attack = {"query": "other-reference", "extractor": "mel", "scorer": "mean", "repeats": 1}
    results, _ = run_audit(target=speak, data=data[0], attacks=[attack])
    assert all(
        text != other and text.split("x")[0] == other.split("x")[0] for text, other in requests
    )
    assert results["summary"]["verdict"] == "leak"
    assert "gives back enough" in results["summary"]["evidence"][-1]
