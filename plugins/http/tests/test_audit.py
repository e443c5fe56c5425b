"""End-to-end audits of the mock server."""

import csv
import itertools
from pathlib import Path

import pytest
import yaml

import tts_audit
from tts_audit_http import register_templates
from tts_audit_http.preflight import SEEDS

pytestmark = pytest.mark.slow

KEY = "sk_4f9a7c1e0b2d4e6f8a1b"


@pytest.fixture
def config(server, mock_models, tmp_path, monkeypatch):
    """Return the endpoint template's config for a mock server that memorized the suspects."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEY", KEY)
    memorized = set()
    for group, speakers in [("suspects", range(0, 48, 8)), ("nonmembers", range(1, 48, 2))]:
        rows = ["audio,text,speaker"]
        for speaker in speakers:
            name, text = f"{group}{speaker}", f"Private {group[0]} words {speaker:02}."
            parts = [mock_models.make_tone(100 + 2 * speaker + 30 * (k % 3), 0.3) for k in range(4)]
            audio = tts_audit.Audio.join(parts)
            (tmp_path / f"{name}.wav").write_bytes(audio.wav())
            rows.append(f"{name}.wav,{text},{name}")
            if group == "suspects":
                memorized.add(text)
        (tmp_path / f"{group}.csv").write_text("\n".join(rows))

    server.model = lambda text, clip, seed: (
        clip if text in memorized else mock_models.clone_voice(text, clip, seed)
    )
    config = yaml.safe_load(register_templates()["endpoint"])
    config["target"] |= {"url": server.url, "key_env": "KEY", "backoff": 0}
    config["data"] = {group: f"{group}.csv" for group in config["data"]}
    attack = {"name": "a", "level": "record", "repeats": 2, "extractor": "mel", "scorer": "mean"}
    return config | {"attacks": [attack]}


def read_scores(directory):
    with (directory / "scores.csv").open(encoding="utf-8-sig") as file:
        return {row["speaker"]: float(row["score"]) for row in csv.DictReader(file)}


def test_audit_resumes_after_max_queries_and_ranks_suspects_first(config, server, tmp_path):
    with pytest.raises(tts_audit.AuditError) as error:
        tts_audit.run(config | {"target": config["target"] | {"max_queries": 40}})
    assert error.value.code == "max_queries_reached"
    assert len(server.requests) == 40
    tts_audit.run(config)
    record_count, repeat_count = 30, 2
    queried_seeds = [
        request.fields["seed"] for request in server.requests if request.fields["seed"] not in SEEDS
    ]
    # Canary queries repeat a few seeds on resume and at the end, to detect a changed model.
    assert len(set(queried_seeds)) == record_count * repeat_count >= len(queried_seeds) - 12

    output = tmp_path / config["output"]
    scores = read_scores(output)
    assert len(scores) == record_count
    assert all(name.startswith("suspects") for name in sorted(scores, key=scores.get)[-6:])
    assert not any(KEY.encode() in p.read_bytes() for p in output.rglob("*") if p.is_file())


def assert_inconclusive(config, expected_issue):
    results = tts_audit.run(config)
    assert results["summary"]["verdict"] == "inconclusive"
    assert expected_issue in results["results"][0]["issues"]


@pytest.mark.parametrize("seeded", [True, False])
def test_cache_is_invalidated_when_model_at_url_changes(config, server, mock_models, seeded):
    seeds = itertools.count()

    def run_with_pitch(pitch):
        server.model = lambda text, clip, seed: mock_models.clone_voice(
            text,
            mock_models.make_tone(mock_models.estimate_pitch(clip) * pitch, 1),
            seed if seeded else next(seeds),
        )
        return tts_audit.run(config)["provenance"]["reuse"]

    if not seeded:
        config["target"]["model_version"] = "march"
    assert run_with_pitch(1).startswith("Reused 0 of 60")
    assert run_with_pitch(1).startswith("Reused 60 of 60")
    assert "queried again" in run_with_pitch(1.3)
    server.fail_requests(503)
    with pytest.raises(tts_audit.AuditError) as error:
        tts_audit.run(config)
    assert error.value.code == "no_response"


@pytest.mark.parametrize("model_version", ["", "march"])
def test_nondeterministic_server_resumes_only_with_model_version(
    config, server, mock_models, model_version
):
    seeds = itertools.count()
    server.model = lambda text, clip, _: mock_models.clone_voice(text, clip, next(seeds))
    config["target"] |= {"model_version": model_version, "concurrency": 1}
    with pytest.raises(tts_audit.AuditError) as error:
        tts_audit.run(config | {"target": config["target"] | {"max_queries": 60}})
    assert error.value.code == "max_queries_reached"
    reuse = tts_audit.run(config)["provenance"]["reuse"]
    assert reuse.startswith("Reused 0 of 60") == (not model_version)
    assert ("`model_version`" in reuse) == (not model_version)
    assert ("`model_version`" in str(error.value)) == (not model_version)


def test_audit_interleaves_queries_of_groups(config, server):
    tts_audit.run(config | {"target": config["target"] | {"concurrency": 1}})
    queried_texts = [
        request.fields["input"]
        for request in server.requests
        if request.fields["seed"] not in SEEDS
    ][:60]
    suspect_indices = [
        index for index, text in enumerate(queried_texts) if text.startswith("Private s")
    ]
    assert min(suspect_indices) < 20 < 40 < max(suspect_indices)


@pytest.mark.parametrize(
    ("healthy_count", "expected_issue"), [(9, "constant_output"), (50, "model_changed")]
)
def test_audio_error_message_voids_audit_and_is_not_cached(
    config, server, mock_models, healthy_count, expected_issue
):
    healthy_model = server.model
    server.model = lambda *query: (
        healthy_model(*query)
        if len(server.synthesized) < healthy_count
        else mock_models.make_tone(99, 1)
    )
    assert_inconclusive(config, expected_issue)
    server.model = healthy_model
    assert tts_audit.run(config)["provenance"]["reuse"].startswith("Reused 0 of 60")


def test_preflight_warning_makes_verdict_inconclusive(config, server, mock_models):
    config["target"]["preflight"] = "warn"
    recordings = {f"Private s words {n:02}.": Path(f"suspects{n}.wav") for n in range(0, 48, 8)}
    server.model = lambda text, *_: (
        tts_audit.Audio.read(recordings[text])
        if text in recordings
        else mock_models.make_tone(99, len(text) / 14)
    )
    assert_inconclusive(config, "preflight_failed")
