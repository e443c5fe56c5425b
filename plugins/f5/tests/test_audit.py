import json

import pytest

import tts_audit

ATTACK = {"name": "mel", "level": "record", "repeats": 2, "extractor": "mel", "scorer": "mean"}


@pytest.mark.slow
def test_audit_warns_when_finetune_ends_in_warmup(backend_spec, corpus, tmp_path):
    results = tts_audit.run(
        {
            "output": tmp_path,
            "base": backend_spec,
            "data": {"corpus": corpus},
            "finetune": {"epochs": 2},
            "attacks": [ATTACK],
        }
    )
    [result] = results["results"]
    assert result["members"] > 0
    assert result["nonmembers"] > 0
    assert not any(group["failed_generations"] for group in result["failures"].values())
    assert "20,000 warm-up steps" in json.dumps(results["summary"])
    facts = {model["role"]: model["facts"] for model in results["provenance"]["models"]}
    assert facts["victim"]["weights"] == "online"


@pytest.mark.slow
def test_audit_counts_rejected_clips_and_warns_about_ema_weights(
    backend_spec, trainer_directory, make_clip, tmp_path
):
    data = {}
    for offset, group in enumerate(["members", "nonmembers"]):
        clips = [make_clip(0.6, seed=(offset, index)) for index in range(6)]
        clips += [make_clip(12.5, 8_000, offset), make_clip(0.6, seed=offset + 50, amplitude=0.01)]
        for index, clip in enumerate(clips):
            (tmp_path / f"{group}{index}.wav").write_bytes(clip.wav())
        rows = [
            f"{group}{index}.wav,Line {index} of the {group}.,{group}{index % 2}"
            for index in range(8)
        ]
        data[group] = tmp_path / f"{group}.csv"
        data[group].write_text("\n".join(["audio,text,speaker", *rows]))
    target = {**backend_spec, "checkpoint": trainer_directory, "weights": "ema"}
    config = {"output": tmp_path / "run", "target": target, "data": data, "attacks": [ATTACK]}
    results = tts_audit.run(config)
    for group in data:
        assert results["left_out"][group] == {"longer than 12 s": 1}
        failed = results["results"][0]["failures"][group]["failed_generations"]
        assert failed == {"less than 0.3 s of it is louder than -42 dBFS": 2}
    assert "averaged (EMA) weights" in json.dumps(results["summary"])
