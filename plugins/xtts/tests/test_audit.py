import csv

import pytest

import tts_audit


@pytest.mark.slow
def test_experiment_scores_finetuned_weights(backend_spec, corpus, tmp_path):
    config = {
        "output": tmp_path,
        "base": backend_spec,
        "data": {"corpus": corpus},
        "split": {"records": 4},
        "finetune": {"steps": [0, 1], "learning_rate": 1e-3},
        "attacks": {"level": "record", "repeats": 2, "extractor": "mel", "scorer": "mean"},
        "controls": False,
    }
    base_result, finetuned_result = tts_audit.run(config)["results"]
    for result in (base_result, finetuned_result):
        assert (result["members"], result["nonmembers"]) == (4, 4)
        assert result["failures"]["members"]["failed_generations"] == {}
    with (tmp_path / "scores.csv").open(newline="") as scores_file:
        scores = {(row["attack"], row["id"]): row["score"] for row in csv.DictReader(scores_file)}
    for _, clip_id in scores:
        assert scores[base_result["attack"], clip_id] != scores[finetuned_result["attack"], clip_id]


def test_loss_probe_returns_training_loss_by_token(backend_spec, corpus):
    backend = tts_audit.create("backend", backend_spec)
    compute_losses = tts_audit.create("probe", "loss").load(backend)
    trainee = backend.load_for_training()
    trainee.module.eval()
    for record in tts_audit.create("corpus", corpus).read().records[:3]:
        example = trainee.example(record, record.audio())
        parts = compute_losses(record, record.audio(), 0)
        assert len(parts["speech"]) > len(example.codes)
        expected = trainee.loss([example]).item()
        assert parts["speech"].mean() + parts["text"].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_audit_detects_leak_in_overfitted_model(backend_spec, assert_leak_detected, monkeypatch):
    # Padding each reference to 6 s would dominate the time. Both bounds still exceed a clip's
    # length, so the reference is still half of the clip.
    for bound in ("MIN_REFERENCE_SAMPLES", "MAX_REFERENCE_SAMPLES"):
        monkeypatch.setattr(f"tts_audit_xtts.training.{bound}", 24_000)
    assert_leak_detected(backend_spec, steps=90, learning_rate=5e-3)
