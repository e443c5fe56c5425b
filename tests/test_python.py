"""The Python interface."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tts_audit
from tts_audit import InputError

QUICK_ATTACKS = [{"name": "<quick>", "extractor": "mel", "scorer": "mean", "repeats": 2}]


@pytest.fixture
def groups(write_clips):
    paths = write_clips("in", range(6), range(4))[0], write_clips("out", range(6), range(4, 8))[0]
    members, nonmembers = (tts_audit.create("corpus", path).read().records for path in paths)
    return {"members": members, "nonmembers": nonmembers}


@pytest.fixture
def audit_function(tmp_path, groups):
    memorized_texts = {record.text for record in groups["members"]}

    def speak(text, reference, seed):
        noise_std = 0.005 if text in memorized_texts else 0.07
        noise = np.random.default_rng(seed).normal(0, noise_std, len(reference.samples))
        return reference.samples + noise, reference.rate

    def run(*settings, progress=False, **config):
        config = {"output": tmp_path / "out", "target": speak, "data": groups, **config}
        return tts_audit.run({"attacks": QUICK_ATTACKS, **config}, settings, progress=progress)

    return run


def test_loss_function_is_audited_and_never_served_from_the_cache(audit_function, groups):
    records = [*groups["members"], *groups["nonmembers"]]
    texts_by_audio = {record.audio().samples.tobytes(): record.text for record in records}
    memorized_texts = set()

    def compute_loss(text, samples, sampling_rate):
        is_mismatched = texts_by_audio[samples.tobytes()] != text
        return {"frames": np.random.uniform(2, 3, 5) + is_mismatched - (text in memorized_texts)}

    config = {"target": {"name": "function", "compute_loss": compute_loss}, "attacks": []}
    [before] = audit_function(**config)["results"]
    memorized_texts.update(record.text for record in groups["members"])
    [after] = audit_function(**config)["results"]
    assert before["auc"] < 0.8
    assert (after["threat"], after["verdict"], after["auc"]) == ("weights", "leak", 1)


def test_audit_equals_results_json_and_has_scores(audit_function):
    import pandas as pd

    audit = audit_function()
    assert audit == json.loads((audit.directory / "results.json").read_text())
    assert audit == tts_audit.load(audit.directory)
    assert audit["summary"]["verdict"] == "leak"
    actual, expected = pd.DataFrame(audit.scores), pd.read_csv(audit.directory / "scores.csv")
    assert [*actual.columns] == [*expected.columns]
    assert actual.score.tolist() == pytest.approx(expected.score.tolist())
    assert audit.report.is_file()
    assert audit["summary"]["headline"] in repr(audit)
    assert len(repr(audit).splitlines()) < 15
    assert "&lt;quick&gt;" in audit._repr_html_()


@pytest.mark.slow
def test_progress_is_logged_unless_disabled(audit_function, capsys, tmp_path):
    audit_function(progress=True)
    assert re.search(r": 0/\d+", capsys.readouterr().err)
    audit_function(output=tmp_path / "quiet")
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_two_functions_share_no_cached_generations(audit_function, groups):
    def speak_without_leak(text, reference):
        return reference.samples + np.random.normal(0, 0.07, len(reference.samples)), reference.rate

    before, after = audit_function(), audit_function(target=speak_without_leak)
    assert after["results"][0]["auc"] < 0.8 < before["results"][0]["auc"]
    assert tts_audit.compare(before, after)["verdict"] == "less"


def test_function_may_take_only_text(audit_function, groups):
    audio_by_text = {record.text: record.audio() for record in groups["members"]}
    audit = audit_function(
        target=lambda text: audio_by_text.get(text, audio_by_text["secret0x0 words"]),
        controls=False,
    )
    assert audit["results"][0]["auc"] == 1


def test_function_without_sample_rate_is_rejected(audit_function):
    with pytest.raises(InputError, match="sample rate") as error:
        audit_function(target=lambda text: np.zeros(8000))
    assert error.value.code == "invalid_return_value"


@pytest.mark.slow
def test_data_forms_give_equal_scores(audit_function, groups, tmp_path):
    from datasets import Dataset

    def make_row(record, form):
        audio = record.audio()
        cells = {
            "paths": record.source,
            "samples": {"array": audio.samples, "sampling_rate": audio.rate},
            "dataset": {"bytes": record.source.read_bytes(), "path": None},
        }
        return {"audio": cells[form], "text": record.text, "speaker": record.speaker}

    def compute_scores(data, name):
        audit = audit_function(data=data, output=tmp_path / name, controls=False)
        return sorted(row["score"] for row in audit.scores)

    expected = compute_scores(groups, "records")
    for form in ("paths", "samples", "dataset"):
        data = {name: [make_row(r, form) for r in records] for name, records in groups.items()}
        if form == "dataset":
            data = {name: Dataset.from_list(rows) for name, rows in data.items()}
        assert compute_scores(data, form) == pytest.approx(expected), form


def test_setting_overrides_config_key(audit_function, run_command, experiment):
    config = audit_function("seed=3", "attacks.0.repeats=1")["provenance"]["config"]
    assert (config["seed"], config["attacks"][0]["repeats"]) == (3, 1)
    arguments = "check", "--quick", "--set", "finetune.epochs=7"
    assert "7 epochs" in run_command(*arguments, config=experiment).output
    assert "KEY=VALUE" in run_command("check", "--set", "seed").output


@pytest.mark.slow
def test_notebook_example_runs(short_sentences, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = runpy.run_path(str(Path(__file__).parents[1] / "examples/notebook.py"))
    assert namespace["audit"]["summary"]["verdict"] == "leak"
    assert namespace["comparison"]["verdict"] == "less"
