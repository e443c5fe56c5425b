"""Labeled audits and claims, end to end, on a model with a known leak."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from scipy.signal import lfilter

from tts_audit import Audio, Extractor, InputError, Prompt, ServingDefense, Transcriber
from tts_audit.audit import check
from tts_audit_checks.drift.replay import DETERMINISTIC_CANARY_COUNT

BOTH_LEVELS = [{"level": ["record", "speaker"], "extractor": "mel", "repeats": 2, "draws": 4}]


def apply_lowpass(audio):
    return Audio(lfilter([0.1], [1, -0.9], audio.samples).astype(np.float32), audio.rate)


@pytest.fixture
def labeled_data(write_clips):
    members, texts = write_clips("in", range(12), range(5), gender=lambda s, _: "fm"[s % 2])
    nonmembers, _ = write_clips("out", range(24), range(5, 10), gender=lambda s, _: "fm"[s % 2])
    return {"members": members, "nonmembers": nonmembers}, texts


@pytest.fixture
def small_data(write_clips):
    members, texts = write_clips("in", range(3), range(4))
    return {"members": members, "nonmembers": write_clips("out", range(3), range(5, 9))[0]}, texts


@pytest.mark.slow
def test_leak_fails_gate_and_flags_recordings(run_audit, echo_backend, labeled_data):
    data, texts = labeled_data
    results, scores = run_audit(
        target=echo_backend(memorized_texts=texts), base=echo_backend(), data=data, gate={}
    )
    assert (results["summary"]["verdict"], results["gate"]["status"]) == ("leak", "fail")
    assert {c["attack"] for c in results["gate"]["checks"]} == {
        "quick",
        "default",
        "default, mixed draws",
    }
    assert [c["status"] for c in results["controls"] if c["level"] == "record"] == ["passed"] * 2
    quick = results["results"][0]
    assert (quick["epsilon"], quick["seen_speakers"]["nonmembers"]) == (None, 60)
    assert [(s["value"], s["members"]) for s in quick["slices"] if s["by"] == "gender"] == [
        ("f", 30),
        ("m", 30),
    ]
    members = [row for row in scores if row["attack"] == "quick" and row["member"] == "1"]
    assert {(row["flagged"], row["finding"]) for row in members} == {("1", "recording")}


@pytest.mark.slow
def test_clean_model_has_no_flagged_rows(run_audit, echo_backend, labeled_data):
    results, scores = run_audit(target=echo_backend(), data=labeled_data[0], attacks=BOTH_LEVELS)
    assert results["summary"]["verdict"] != "leak"
    assert {row["flagged"] for row in scores} == {"0"}


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_channel_difference_is_inconclusive(run_audit, echo_backend, write_clips):
    members, _ = write_clips("in", range(12), range(5))
    nonmembers, _ = write_clips("out", range(12), range(5, 10), alter=apply_lowpass)
    results, scores = run_audit(
        target=echo_backend(), data={"members": members, "nonmembers": nonmembers}, gate={}
    )
    assert results["results"][0]["auc"] > 0.9
    assert (results["summary"]["verdict"], results["gate"]["status"]) == ("inconclusive",) * 2
    assert results["results"][0]["issues"] == ["groups_differ"]
    assert "microphone" in results["summary"]["warnings"][0]
    assert {row["flagged"] for row in scores} == {""}


@pytest.mark.parametrize("named", [True, False])
def test_single_or_unnamed_speaker_gets_record_level_verdict(
    run_audit, echo_backend, write_clips, named
):
    members, texts = write_clips("in", [0], range(30), named=named)
    data = {
        "members": members,
        "nonmembers": write_clips("out", [0], range(30, 60), named=named)[0],
    }
    results, _ = run_audit(
        target=echo_backend(memorized_texts=texts), data=data, attacks=BOTH_LEVELS
    )
    (result,) = results["results"]
    assert (result["level"], result["verdict"], result["resampled"]) == (
        "record",
        "leak",
        "recordings",
    )
    assert [skipped["level"] for skipped in results["skipped"]] == ["speaker"]


@pytest.mark.parametrize("is_used", [True, False])
@pytest.mark.slow
def test_claim_with_ten_suspects_gets_verdict(run_audit, echo_backend, write_clips, is_used):
    suspects, texts = write_clips("mine", [50], range(10), named=False)
    data = {"suspects": suspects, "nonmembers": write_clips("cohort", range(19), range(4))[0]}
    results, scores = run_audit(
        target=echo_backend(memorized_texts=texts * is_used), data=data, attacks=BOTH_LEVELS
    )
    assert results["summary"]["verdict"] == ("used" if is_used else "inconclusive")
    assert any("not of any one recording" in line for line in results["summary"]["limits"])
    findings = {(row["level"], row["finding"]) for row in scores if row["member"] == ""}
    assert findings == (
        {("record", "voice or recording"), ("speaker", "voice")}
        if is_used
        else {("record", ""), ("speaker", "")}
    )


def test_claim_within_speaker_flags_only_memorized_recordings(run_audit, echo_backend, write_clips):
    suspects, texts = write_clips("mine", [0], range(6))
    data = {"suspects": suspects, "nonmembers": write_clips("fresh", [0], range(6, 66))[0]}
    results, scores = run_audit(target=echo_backend(memorized_texts=texts[:3]), data=data)
    assert results["results"][0]["set_test"]["permuted"] == "recordings"
    assert [row["id"] for row in scores if row["finding"] == "recording"] == ["0-0", "0-1", "0-2"]


def test_check_prints_minimum_p_value_without_queries(run_command, write_clips):
    data = {
        "suspects": write_clips("mine", [50], range(4))[0],
        "nonmembers": write_clips("cohort", range(9), range(4))[0],
    }
    target = {"name": "http", "protocol": "openai", "url": "http://127.0.0.1:1"}
    stdout = run_command("check", config=yaml.safe_dump({"target": target, "data": data})).stdout
    assert "below 0.1, and a finding needs 0.05. Add up to 10 more non-member speakers" in stdout


def test_overlap_is_rejected_by_content(run_audit, echo_backend, write_clips):
    def pad_and_resample(audio):
        padded = np.concatenate([np.zeros(900, np.float32), audio.samples * 0.3])
        return Audio(padded, audio.rate).at(22050)

    members, _ = write_clips("in", range(3), range(4))
    nonmembers, _ = write_clips(
        "out", range(3), range(3, 8), alter=pad_and_resample, id=lambda s, t: f"x{s}{t}"
    )
    with pytest.raises(InputError) as error:
        run_audit(target=echo_backend(), data={"members": members, "nonmembers": nonmembers})
    assert error.value.code == "invalid_data"
    assert ["same recording" in problem for problem in error.value.problems] == [True] * 3
    assert not echo_backend.requests


def test_invalid_clips_are_all_reported_or_skipped(run_audit, echo_backend, small_data, tmp_path):
    (tmp_path / "in-0-0.wav").unlink()
    (tmp_path / "in-0-1.wav").write_bytes(b"not audio")
    (tmp_path / "out-0-5.wav").write_bytes(Audio(np.zeros(8000, np.float32), 8000).wav())
    manifest = Path(small_data[0]["members"])
    manifest.write_text(manifest.read_text().replace("secret0x2 words", " "))
    with pytest.raises(InputError) as error:
        run_audit(target=echo_backend(), data=small_data[0])
    assert error.value.code == "invalid_data"
    causes = ["missing", "unreadable", "transcript is empty", "silent"]
    for problem, cause in zip(error.value.problems[:4], causes, strict=True):
        assert cause in problem
        assert ".csv" in problem
    results, _ = run_audit(target=echo_backend(), data=small_data[0] | {"skip_bad": True})
    assert results["left_out"] == {"members": {"unreadable": 3}, "nonmembers": {"unreadable": 1}}


def test_seeds_and_scores_are_invariant_to_order_and_batch_size(
    run_audit, echo_backend, small_data, tmp_path
):
    _, scores = run_audit(target=echo_backend(), data=small_data[0])
    requests = sorted(echo_backend.requests)
    assert len({seed for _, seed in requests}) == len(requests)
    echo_backend.requests.clear()
    header, *rows = Path(small_data[0]["members"]).read_text().splitlines()
    Path(small_data[0]["members"]).write_text("\n".join([header, *reversed(rows)]))
    assert (
        run_audit(target=echo_backend(fits=1), data=small_data[0], output=tmp_path / "other")[1]
        == scores
    )
    assert sorted(echo_backend.requests) == requests


def test_changed_clip_or_model_invalidates_cache(run_audit, echo_backend, small_data, tmp_path):
    run_audit(target=echo_backend(), data=small_data[0])
    echo_backend.requests.clear()
    path = tmp_path / "in-2-1.wav"
    path.write_bytes(apply_lowpass(Audio.read(path)).wav())
    run_audit(target=echo_backend(), data=small_data[0])
    assert [text for text, _ in echo_backend.requests[DETERMINISTIC_CANARY_COUNT:]] == [
        "secret2x1 words"
    ] * 2
    echo_backend.requests.clear()
    run_audit(target=echo_backend(memorized_texts=("other",)), data=small_data[0])
    assert len(echo_backend.requests) == 2 * 24


@pytest.mark.parametrize("pooling", ["concatenate", "average"])
def test_speaker_score_matches_equation_5(run_audit, echo_backend, write_clips, pooling):
    def embed(samples):
        return np.abs(np.fft.rfft(samples, 2**15))[:2000].reshape(20, -1).mean(1)

    class Spectrum(Extractor):
        name, gives = "spectrum", "utterance"

        def load(self):
            return lambda clips: [torch.tensor(embed(c.samples))[None, None] for c in clips]

    def normalize(vector):
        return vector / np.linalg.norm(vector)

    def compute_speaker_embedding(clips):
        if pooling == "concatenate":
            return normalize(embed(np.concatenate([clip.samples for clip in clips])))
        return normalize(sum(normalize(embed(clip.samples)) for clip in clips))

    data = {
        "members": write_clips("in", [0], range(4))[0],
        "nonmembers": write_clips("out", [1], range(4))[0],
    }
    attack = {
        "level": "speaker",
        "extractor": Spectrum(),
        "scorer": "cosine",
        "repeats": 2,
        "pooling": pooling,
    }
    config = {"target": echo_backend(), "data": data, "attacks": [attack]}
    _, scores = run_audit(**config)
    requests, (trial,) = list(echo_backend.requests), check(config).trials
    for row, score in zip(trial.audited.rows, scores, strict=True):
        prompts = [Prompt(clip.record.text, clip.record.audio(), "") for clip in row.clips]
        generations = [
            echo_backend().speak(p, [seed for text, seed in requests if text == p.text])
            for p in prompts
        ]
        original = compute_speaker_embedding([prompt.reference for prompt in prompts])
        cosines = [
            original @ compute_speaker_embedding(repeat)
            for repeat in zip(*generations, strict=True)
        ]
        assert float(score["score"]) == pytest.approx(np.mean(cosines), abs=1e-4)


@pytest.mark.slow
def test_calibrated_scorer_reports_its_method(run_audit, experiment, write_clips):
    attacks = [{"extractor": "mel", "repeats": 2}]
    both = {"name": "calibrated", "peer": True, "queries": ["audio-perturbation"]}
    results, _ = run_audit(**experiment, attacks=[attacks[0] | {"scorer": both}])
    assert (
        results["results"][0]["method"]
        == "calibrated on the base model and a peer, trained on the shadow"
    )
    checkpoint = Path(
        results["provenance"]["config"]["output"], results["provenance"]["models"][0]["checkpoint"]
    )
    data = {
        "members": write_clips("in", [0], range(4))[0],
        "nonmembers": write_clips("out", [1], range(4))[0],
    }
    config = {
        "target": {"name": "mini", "checkpoint": checkpoint},
        "data": data,
        "attacks": attacks,
    }
    auxiliary = {
        "data": data | {"auxiliary": write_clips("more", range(2, 8), range(4))[0]},
        "finetune": {"epochs": 1},
    }
    assert [
        run_audit(**config | more)[0]["results"][0]["method"]
        for more in ({}, {"base": "mini"}, {"base": "mini", **auxiliary})
    ] == [
        "calibrated on non-members",
        "calibrated on the base model",
        "calibrated on the base model, trained on the shadow",
    ]
    with pytest.raises(InputError, match="s1") as error:
        run_audit(
            **config
            | {
                "base": "mini",
                "data": data | {"auxiliary": write_clips("same", [1, 9], range(9, 13))[0]},
            }
        )
    assert error.value.code == "shared_speakers"


@pytest.mark.slow
def test_clean_model_passes_gate(run_audit, echo_backend, write_clips):
    data = {
        "members": write_clips("in", range(10), range(10, 22))[0],
        "nonmembers": write_clips("out", range(10), range(22, 34))[0],
    }
    results, _ = run_audit(target=echo_backend(), data=data, gate={"max_tpr": 0.3, "at_fpr": 0.05})
    assert results["gate"]["status"] == "pass"
    assert [c["status"] for c in results["gate"]["checks"]] == ["skipped", "pass", "pass"]


def test_defense_applies_to_all_models_and_quality_is_measured(run_audit, echo_backend, small_data):
    class LowpassDefense(ServingDefense):
        name = "lowpass"

        def alter(self, prompt, rng):
            return replace(prompt, reference=apply_lowpass(prompt.reference))

    class ConstantTranscriber(Transcriber):
        name = "constant"

        def load(self):
            return lambda clips, language: ["Words!"] * len(clips)

    data, texts = small_data
    quality = {"clips": 10, "transcriber": ConstantTranscriber()}
    attacks = [{"extractor": "mel", "repeats": 1}]
    results, _ = run_audit(
        target=echo_backend(memorized_texts=texts),
        base=echo_backend(),
        data=data,
        defenses=[LowpassDefense()],
        quality=quality,
        attacks=attacks,
    )
    assert [result["defense"] for result in results["results"]] == ["none", "lowpass"]
    assert {"target (lowpass)", "base (lowpass)"} < {
        model["role"] for model in results["provenance"]["models"]
    }
    undefended, defended = (model["quality"] for model in results["models"])
    assert (undefended["clips"], undefended["wer"]) == (10, 0.5)
    assert defended["speaker_similarity"] < undefended["speaker_similarity"]


def test_groups_too_small_for_controls_are_inconclusive(run_audit, echo_backend, write_clips):
    members, texts = write_clips("in", [0], range(4))
    data = {"members": members, "nonmembers": write_clips("out", [0], range(4, 9))[0]}
    results, _ = run_audit(
        target=echo_backend(memorized_texts=texts), base=echo_backend(), data=data
    )
    assert (results["results"][0]["auc"], results["summary"]["verdict"]) == (1, "inconclusive")
    assert results["results"][0]["issues"][0] == "controls_too_small"


def apply_weak_lowpass(audio):
    pole = np.random.default_rng(len(audio.samples)).uniform(0, 0.5)
    return Audio(lfilter([1 - pole], [1, -pole], audio.samples).astype(np.float32), audio.rate)


@pytest.mark.parametrize("group", ["members", "suspects"])
@pytest.mark.parametrize("has_leak", [True, False])
@pytest.mark.slow
def test_scores_are_adjusted_for_weak_confounder(
    run_audit, echo_backend, write_clips, group, has_leak
):
    candidates, texts = write_clips("in", range(12), range(8))
    others, _ = write_clips("out", range(12), range(8, 16), alter=apply_weak_lowpass)
    results, _ = run_audit(
        target=echo_backend(memorized_texts=texts * has_leak),
        data={group: candidates, "nonmembers": others},
    )
    [control], [result] = results["controls"], results["results"]
    assert control["status"] == "failed"
    assert (results["summary"]["verdict"] in ("leak", "used")) == has_leak
    if group == "members":
        assert (result["adjusted"]["auc_interval"][0] > 0.55) == has_leak
    else:
        assert (result["adjusted"]["p_value"] <= 0.05) == has_leak


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_failed_and_withheld_members_raise_upper_bound(run_audit, echo_backend, write_clips):
    members, texts = write_clips("in", [0], range(60))
    data = {"members": members, "nonmembers": write_clips("out", [0], range(60, 120))[0]}

    def get_upper_bound(target, **options):
        gate = {"max_tpr": 0.9, "at_fpr": 0.05}
        results, _ = run_audit(target=target, data=data | options, gate=gate, controls=False)
        [check] = [check for check in results["gate"]["checks"] if check["attack"] == "quick"]
        return check["interval"][1]

    complete = get_upper_bound(echo_backend())
    assert get_upper_bound(echo_backend(), withheld=0.5) == pytest.approx(2 * complete - 0.05)
    assert (
        get_upper_bound(echo_backend(crashes_on=texts[:5], memorized_texts=("",))) > complete + 0.05
    )
