"""End-to-end audits that fine-tune the llm and the flow."""

import csv

import pytest

import tts_audit


@pytest.mark.slow
def test_experiment_finetunes_both_networks_and_scores(backend_spec, corpus, tmp_path):
    attack = {
        "name": "small",
        "level": "record",
        "repeats": 2,
        "extractor": "mel",
        "scorer": "mean",
    }
    tts_audit.run(
        {
            "output": str(tmp_path),
            "base": backend_spec,
            "data": {"corpus": str(corpus)},
            "split": {"speakers": 4, "records": 4},
            "finetune": {"epochs": 2},
            "attacks": [attack],
        }
    )

    with (tmp_path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["member"] for row in rows} == {"0", "1"}
    assert len({row["score"] for row in rows}) == len(rows)
    assert {"llm.pt", "flow.pt"} <= {file.name for file in tmp_path.rglob("*.pt")}


@pytest.mark.slow
def test_audit_detects_leak_in_overfitted_model(backend_spec, assert_leak_detected):
    assert_leak_detected(backend_spec | {"tune": "llm"}, steps=60, learning_rate=1e-3)
