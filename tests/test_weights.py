"""The loss probe and the "weights" threat."""

import json
import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import tts_audit
from tts_audit import Audio, InputError, Scorer, Unusable, create
from tts_audit.audit import check
from tts_audit.testing import sample_records
from tts_audit_checks.controls import confounds
from tts_audit_mini.backend import Mini
from tts_audit_mini.synthesis import MiniSynthesizer
from tts_audit_mini.training import MiniTrainee

LOSS_ATTACK = {"probe": "loss"}
GATE = {"max_tpr": 0.3, "at_fpr": 0.1}


@pytest.fixture(scope="module")
def finetuned(tmp_path_factory, patch_sentence_length, write_cohort_manifests):
    """Return an experiment's results, and the config of a labeled audit of its victim.

    `cached_config` adds an output directory that tests share unless they patch the model.
    """
    directory = tmp_path_factory.mktemp("finetuned")
    config = {
        "output": directory / "out",
        "base": "mini",
        "data": {"corpus": {"format": "generated", "speakers": 30, "sentences": 10}},
        "pretrain": {"speakers": 10, "epochs": 10},
        "finetune": {"epochs": 12},
        "split": {"nonmembers": "all"},
        "attacks": [LOSS_ATTACK],
    }
    with patch_sentence_length(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(MiniSynthesizer, "speak", None)
        results = tts_audit.run(config)
        data = write_cohort_manifests(config, directory)
    models = {
        model["role"]: {"name": "mini", "checkpoint": directory / "out" / model["checkpoint"]}
        for model in results["provenance"]["models"]
    }
    labeled_config = {"target": models["victim"], "base": models["base"], "data": data}
    cached_config = labeled_config | {"output": directory / "labeled"}
    return SimpleNamespace(results=results, config=labeled_config, cached_config=cached_config)


def get_issues(results):
    return [code for result in results["results"] for code in result["issues"]]


@pytest.mark.slow
def test_loss_detects_finetune_without_generations(finetuned):
    [result], controls = finetuned.results["results"], finetuned.results["controls"]
    assert (result["attack"], result["threat"], result["verdict"]) == ("loss", "weights", "leak")
    assert result["auc"] > 0.9
    [base] = (control for control in controls if control["name"] == "base")
    assert base["auc_interval"][0] < 0.5 < base["auc_interval"][1]


@pytest.mark.slow
def test_mean_score_is_negative_training_loss(run_audit, finetuned):
    _, scores = run_audit(**finetuned.cached_config, attacks=[LOSS_ATTACK | {"scorer": "mean"}])
    trainee = create("backend", finetuned.config["target"]).load_for_training()
    records = create("corpus", finetuned.config["data"]["members"]).read().records
    with torch.no_grad():
        expected = {r.id: -trainee.loss([trainee.example(r, r.audio())]).item() for r in records}
    actual = {row["id"]: float(row["score"]) for row in scores if row["member"] == "1"}
    assert actual == pytest.approx(expected, rel=1e-4)


def test_noise_is_shared_between_models_and_differs_between_passes(monkeypatch):
    noise_samples = []

    def sample_loss_parts(self, example):
        noise_samples.append(torch.rand(3))
        return {"noise": noise_samples[-1]}

    monkeypatch.setattr(MiniTrainee, "loss_parts", sample_loss_parts)
    record, probe = sample_records()[0], create("probe", {"name": "loss", "passes": 5})
    first, second, other = (probe.load(Mini())(record, record.audio(), s) for s in (1, 1, 2))
    assert len({tuple(noise.tolist()) for noise in noise_samples[:5]}) == 5
    np.testing.assert_allclose(first["noise"], torch.stack(noise_samples[:5]).mean(0), rtol=1e-6)
    assert list(first["noise"]) == list(second["noise"]) != list(other["noise"])


@pytest.mark.parametrize("shadow_count", [2, 5])
@pytest.mark.slow
def test_shadows_never_calibrate_their_training_clips(finetuned, shadow_count):
    def assign_shadows(**data):
        config = finetuned.cached_config | {"attacks": [LOSS_ATTACK | {"shadows": shadow_count}]}
        [trial] = check(config | {"data": data}).trials
        shadows = trial.audited.sources[trial.primary_source].shadows
        actual = {}
        for row in trial.audited.rows:
            roles = {
                usage.build_work_item(trial.primary_source, row.clips).model for usage in shadows
            }
            assert len(roles) == shadow_count - 1
            assert not any(row.clips[0] in role.source.clips for role in roles)
            actual[row.id] = {role.name for role in roles}
        return actual

    members, nonmembers = finetuned.config["data"].values()
    assert assign_shadows(members=members, nonmembers=nonmembers) == assign_shadows(
        members=nonmembers, nonmembers=members
    )


@pytest.mark.slow
def test_labeled_audit_reports_each_threat_without_training(run_audit, finetuned):
    attacks = [{"name": "default", "level": ["record", "speaker"], "extractor": "mel"}]
    results, _ = run_audit(**finetuned.cached_config, attacks=attacks, gate=GATE)
    assert Counter((r["attack"], r["threat"]) for r in results["results"]) == {
        ("default", "endpoint"): 2,
        ("weights", "weights"): 2,
        ("combined", "weights"): 2,
    }
    assert not any(model["checkpoint"] for model in results["provenance"]["models"])
    page = re.sub("<[^>]*>", "", results.report.read_text())
    assert " by calling the model" in page and " from the weights" in page
    rerun = tts_audit.run(results["provenance"]["config"])
    assert json.dumps(rerun["results"]) == json.dumps(results["results"])


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_gate_covers_weights_unless_only_endpoint_ships(run_audit, finetuned, monkeypatch):
    """The target generates almost the base's audio, so only its weights reveal the leak."""
    base, load = create("backend", finetuned.config["base"]), Mini.load

    def load_perturbed_base(self):
        model = load(base)
        model.network.mel.bias.data += 0.01 * (self != base)
        return model

    monkeypatch.setattr(Mini, "load", load_perturbed_base)
    attacks = [{"extractor": "mel", "repeats": 2}, LOSS_ATTACK]
    for options, status in (({"ships": "endpoint"}, "pass"), ({}, "fail")):
        gate = {"max_tpr": 0.7, "at_fpr": 0.15} | options
        results, _ = run_audit(**finetuned.config, attacks=attacks, gate=gate, controls=False)
        assert (results["gate"]["status"], results["summary"]["verdict"]) == (status, "leak")
        assert ("Its weights leak" in results["summary"]["headline"]) == (status == "pass")


@pytest.mark.parametrize(
    ("options", "expected_threats"),
    [({}, {"endpoint", "weights"}), ({"ships": "endpoint"}, {"endpoint"})],
)
def test_gate_adds_weights_attacks_unless_only_endpoint_ships(
    write_clips, tmp_path, options, expected_threats
):
    data = {
        "members": write_clips("in", [0], range(4))[0],
        "nonmembers": write_clips("out", [0], range(4, 8))[0],
    }
    config = {"output": tmp_path / "out", "target": "mini", "data": data, "gate": GATE | options}
    plan = check(config | {"attacks": [{"extractor": "mel"}]})
    assert {trial.attack.threat for trial in plan.trials} == expected_threats


@pytest.mark.slow
def test_clean_loss_requires_text_conditioning_and_distinct_model(run_audit, finetuned):
    config = finetuned.cached_config | {"attacks": [LOSS_ATTACK], "controls": False}
    assert "ignores_text" in get_issues(run_audit(**config | {"target": "mini", "base": None})[0])
    assert "same_model" in get_issues(run_audit(**config | {"target": config["base"]})[0])
    assert not get_issues(run_audit(**config | {"target": config["base"], "base": None})[0])


@pytest.mark.slow
def test_clips_rejected_by_trainee_are_counted(run_audit, finetuned, monkeypatch):
    example = MiniTrainee.example

    def reject_some_ids(self, record, audio):
        if record.id.startswith("1"):
            raise Unusable("odd")
        return example(self, record, audio)

    monkeypatch.setattr(MiniTrainee, "example", reject_some_ids)
    results, scores = run_audit(**finetuned.config, attacks=[LOSS_ATTACK], controls=False)
    assert not [row for row in scores if row["id"].startswith("1")]
    assert "too_many_failures" in get_issues(results)
    assert "(most often: odd)" in " ".join(results["results"][0]["void"])


@pytest.mark.slow
def test_speaker_level_uses_unseen_clips_first(run_audit, finetuned):
    attack = LOSS_ATTACK | {"level": "speaker", "scorer": "mean", "utterances": 2}
    unseen, mixed = check(finetuned.cached_config | {"attacks": [attack]}).trials
    trained = {
        record.id for record in create("corpus", finetuned.config["data"]["members"]).read().records
    }
    assert [
        any(clip.record.id in trained for row in trial.audited.rows for clip in row.clips)
        for trial in (unseen, mixed)
    ] == [False, True]
    results, scores = run_audit(
        **finetuned.cached_config, attacks=[attack, attack | {"name": "all", "clips": "mixed"}]
    )
    first, second = results["results"]
    labeled_scores = [
        (int(row["member"]), float(row["score"])) for row in scores if row["attack"] == "loss"
    ]
    assert first["auc"] == pytest.approx(roc_auc_score(*zip(*labeled_scores, strict=True)))
    assert first["auc"] < first["mixed_draws"]["auc"] == second["auc"]
    assert (first["chain"]["clips"], second["mixed_draws"]) == ("unseen", None)


class SimilarityOnlyScorer(Scorer):
    name = "similarity-only"

    def summarise(self, evidence):
        return evidence[0].audited.similarity.mean()


@pytest.mark.parametrize(
    ("change", "code", "name"),
    [
        (
            {"target": {"name": "http", "protocol": "fish", "url": "http://localhost"}},
            "invalid_config",
            "`probe`",
        ),
        (
            {"attacks": [LOSS_ATTACK | {"scorer": SimilarityOnlyScorer()}]},
            "invalid_config",
            "probe 'loss'",
        ),
        ({"attacks": [LOSS_ATTACK | {"shadows": 4}], "base": None}, "invalid_config", "`base`"),
        ({"attacks": [LOSS_ATTACK | {"shadows": 64}]}, "too_few_clips", "64 `shadows`"),
        ({"attacks": [{"scorer": "mean", "shadows": 2}]}, "invalid_config", "`shadows`"),
    ],
)
@pytest.mark.slow
def test_invalid_attack_is_rejected_before_loading_models(finetuned, change, code, name):
    with pytest.raises(InputError, match=name) as error:
        check(finetuned.cached_config | {"attacks": [LOSS_ATTACK]} | change)
    assert error.value.code == code


def test_shadow_clips_are_balanced_between_speaker_groups(write_clips, tmp_path):
    corpus, _ = write_clips("all", range(16), range(24))
    plan = check({"output": tmp_path / "out", "base": "mini", "data": {"corpus": corpus}})
    speakers = plan.cohorts.audited.speakers
    shadow_clips = [
        clip for role in plan.variants[0].get_shard_shadows(4) for clip in role.source.clips
    ]
    member_fractions = [
        np.mean([speakers[clip.record.speaker].member for clip in clips])
        for clips in (shadow_clips, plan.cohorts.audited.clips)
    ]
    assert abs(member_fractions[0] - 0.5) < 0.1 < member_fractions[1] - 0.5


@pytest.mark.slow
def test_adjustment_receives_negative_control_scores(run_audit, finetuned, monkeypatch):
    control_columns, residualize = [], confounds.residualize_scores

    def record_control_columns(sample, features, controls):
        control_columns.append(controls)
        return residualize(sample, features, controls)

    monkeypatch.setattr(confounds, "residualize_scores", record_control_columns)
    config = finetuned.cached_config | {
        "attacks": [LOSS_ATTACK | {"shadows": 2}],
        "finetune": {"epochs": 1},
    }
    run_audit(**config)
    _, scores = run_audit(**config | {"target": config["base"]}, controls=False)
    np.testing.assert_allclose(
        control_columns[0][:, -1], [float(row["score"]) for row in scores], atol=1e-6
    )


@pytest.mark.slow
def test_loss_is_inconclusive_when_groups_differ(run_audit, finetuned, tmp_path):
    rng, lines = np.random.default_rng(0), ["audio,text,speaker"]
    for record in create("corpus", finetuned.config["data"]["nonmembers"]).read().records:
        audio = record.audio()
        noisy = Audio(
            (audio.samples + rng.normal(0, 0.003, len(audio.samples))).astype("f4"), audio.rate
        )
        (tmp_path / record.source.name).write_bytes(noisy.wav())
        lines.append(f'{record.source.name},"{record.text}",{record.speaker}')
    (tmp_path / "noisy.csv").write_text("\n".join(lines))
    data = finetuned.config["data"] | {"nonmembers": tmp_path / "noisy.csv"}
    results, _ = run_audit(**finetuned.cached_config | {"data": data}, attacks=[LOSS_ATTACK])
    [result] = results["results"]
    assert (result["auc"] > 0.9, result["verdict"]) == (True, "inconclusive")
