"""The output directories of earlier releases open whole, and give the same scores.

`format-1` has what version 0.1.0 wrote, and `format-1/0.2.0` what version 0.2.0 wrote.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import tts_audit
from tts_audit.runtime.store import Store
from tts_audit_mini.training import MiniTrainee

RELEASED = Path(__file__).with_name("format-1")


def copy_released_audit(name, destination):
    """Copy the audit `name` of version 0.2.0, and the clips that it shares with `with-store`."""
    ignore_output = shutil.ignore_patterns("out")
    shutil.copytree(RELEASED / "with-store", destination, ignore=ignore_output, dirs_exist_ok=True)
    shutil.copytree(RELEASED / "0.2.0" / name, destination, dirs_exist_ok=True)


def get_scores(rows):
    return {
        (row["attack"], row.get("defense", "none"), row["level"], row["id"]): float(row["score"])
        for row in rows
    }


def read_scores(path):
    return get_scores(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_released_results_are_reported_compared_and_repeated(run_command, tmp_path):
    shutil.copytree(
        RELEASED, tmp_path / "old", ignore=shutil.ignore_patterns("with-store", "0.2.0")
    )
    assert run_command("report", "old").exit_code == 0
    old = json.loads((RELEASED / "results.json").read_text())
    assert old["summary"]["headline"] in (tmp_path / "old/report.html").read_text()

    config = old["provenance"]["config"]
    config["attacks"][1]["clips"] = "mixed"
    tts_audit.run(config)
    compared = json.loads(run_command("compare", "old", "runs/audit", "--json").stdout)["results"]
    assert [(pair["level"], pair["void"]) for pair in compared] == [("record", []), ("speaker", [])]
    before, after = (
        {row["id"]: float(row["score"]) for row in csv.DictReader(path.read_text().splitlines())}
        for path in (RELEASED / "scores.csv", tmp_path / "runs/audit/scores.csv")
    )
    assert after == pytest.approx(before, abs=0.02)


def test_released_directory_opens_whole_and_its_generations_are_reused(run_command, tmp_path):
    shutil.copytree(RELEASED / "with-store", tmp_path, dirs_exist_ok=True)
    old = tts_audit.load("out")
    assert old["summary"]["headline"] in repr(old)
    for arguments in (["report", "out"], ["exposed", "out"], ["compare", "out", "out"]):
        assert run_command(*arguments).exit_code == 0, arguments
    generations = {path: path.read_bytes() for path in Path("out/store/generations").glob("*/*")}
    new = tts_audit.run("audit.yaml")
    assert {p: p.read_bytes() for p in Path("out/store/generations").glob("*/*")} == generations
    before, after = ({row["id"]: row["score"] for row in audit.scores} for audit in (old, new))
    assert after == pytest.approx(before, abs=1e-4)
    [earlier] = Path("out/earlier").iterdir()
    assert tts_audit.load(earlier).scores == old.scores
    assert run_command("clean", "out").exit_code == 0
    assert not Path("out/store").exists()


def test_store_of_0_2_0_is_reused_and_has_the_same_losses(tmp_path, monkeypatch):
    copy_released_audit("lora", tmp_path)
    monkeypatch.chdir(tmp_path)

    def list_cached_work():
        kinds = "generations", "measurements", "models", "tunings"
        paths = (path for kind in kinds for path in Path("out/store", kind).rglob("*"))
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}

    def read_mean_losses(paths):
        store = Store(Path("out/store"))
        entries = (store.get("measurements", path.name) or {} for path in paths)
        return sorted(e["part spectrum"].mean() for e in entries if "part spectrum" in e)

    old_files = list_cached_work()
    audit = tts_audit.run("audit.yaml")
    new_files = list_cached_work()
    assert new_files.items() >= old_files.items()
    reuse = "Reused 8 of 8 generations, 0 of 8 losses and 1 of 1 fine-tunes"
    assert audit["provenance"]["reuse"].startswith(reuse)
    new_losses = read_mean_losses(new_files.keys() - old_files.keys())
    assert len(new_losses) == 8
    assert new_losses == pytest.approx(read_mean_losses(old_files), rel=1e-4)


def test_finetune_interrupted_in_0_2_0_is_resumed(tmp_path, monkeypatch):
    """The stored state is step 5 of a LoRA fine-tune that stops early at 6 and keeps step 3."""
    copy_released_audit("interrupted", tmp_path)
    monkeypatch.chdir(tmp_path)
    training_batches, compute_loss = [], MiniTrainee.loss

    def record_training_batch(trainee, batch):
        if trainee.module.training:
            training_batches.append(batch)
        return compute_loss(trainee, batch)

    monkeypatch.setattr(MiniTrainee, "loss", record_training_batch)
    audit = tts_audit.run("audit.yaml")
    undefended, resumed = (model["training"] for model in audit["models"])
    assert len(training_batches) == undefended["steps"] + 1
    assert (resumed["steps"], resumed["best_step"], resumed["stopped_early"]) == (6, 3, True)
    expected = read_scores(tmp_path / "uninterrupted.csv")
    assert get_scores(audit.scores) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_example_scores_of_the_papers_attack_equal_those_of_0_2_0(run_command):
    """The example is scaled down. The tolerance allows for rounding on another processor."""
    assert run_command("init").exit_code == 0
    settings = [
        *("data.corpus.speakers=10", "data.corpus.sentences=6", "attacks.1.draws=2"),
        *("pretrain.speakers=2", "pretrain.epochs=1", "finetune.epochs=2"),
    ]
    actual = get_scores(tts_audit.run("audit.yaml", settings).scores)
    expected = read_scores(RELEASED / "0.2.0/example.csv")
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=0.02)
