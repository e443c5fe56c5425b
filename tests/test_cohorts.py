"""A claim against a cohort is "used" only if the suspect is no outlier in other respects."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis

from tts_audit import Audio
from tts_audit.audit import check
from tts_audit_checks.cohort import distances


def modulate_amplitude(audio):
    envelope = 0.55 + 0.45 * np.sign(np.sin(np.arange(len(audio.samples)) / 60))
    return Audio((audio.samples * envelope).astype(np.float32), audio.rate)


@pytest.fixture
def run_claim(run_audit, echo_backend, write_clips):
    def run(clip_count=4, **suspect_options):
        suspects, texts = write_clips("mine", [50], range(clip_count), **suspect_options)
        data = {
            "suspects": suspects,
            "nonmembers": write_clips("cohort", range(19), range(clip_count))[0],
        }
        return run_audit(target=echo_backend(memorized_texts=texts), data=data)[0]

    return run


@pytest.mark.slow
def test_true_claim_reports_margin_and_is_weak_at_alpha(run_claim):
    results = run_claim()
    suspect, runner_up = results["results"][0]["set_test"]["margin"]
    assert suspect > runner_up + 3
    assert results["results"][0]["p_value"] == 0.05
    assert "weak evidence" in results["summary"]["headline"]
    assert f"scores {suspect:.1f}" in " ".join(results["summary"]["evidence"])


@pytest.mark.slow
def test_suspect_is_ranked_only_among_speakers_of_its_source(run_audit, echo_backend, write_clips):
    source = {"alter": modulate_amplitude, "seconds": 2}
    suspects, texts = write_clips("mine", [50], range(4), **source)
    manifest = Path(write_clips("like", range(5), range(4), **source)[0])
    other = Path(write_clips("other", range(5, 20), range(4))[0])
    manifest.write_text(manifest.read_text() + other.read_text().partition("\n")[2])
    results, scores = run_audit(
        target=echo_backend(memorized_texts=texts),
        data={"suspects": suspects, "nonmembers": manifest},
    )
    assert {row["speaker"] for row in scores} == {"s50", "s0", "s1", "s2", "s3", "s4"}
    assert results["results"][0]["set_test"]["p_value"] == pytest.approx(1 / 6)
    assert results["summary"]["verdict"] == "inconclusive"
    assert sum(results["left_out"]["nonmembers"].values()) == 60


@given(st.integers(0, 99), st.integers(1, 17))
def test_find_other_sources_returns_distant_cluster(seed, same_source_count):
    rng = np.random.default_rng(seed)
    embeddings, is_other = rng.normal(size=(21, 200)), np.arange(20) >= same_source_count
    assert not distances.find_other_sources(embeddings[0], embeddings[1:]).any()
    mixed = embeddings[1:] + 2 * is_other[:, None] * rng.choice([-1, 1], 200)
    assert (distances.find_other_sources(embeddings[0], mixed) == is_other).all()


def test_cohort_with_mixed_channels_is_normalized(echo_backend, write_clips, tmp_path):
    def attenuate(audio):
        return Audio(audio.samples / 20, audio.rate)

    manifest = Path(write_clips("like", range(2), range(3), alter=attenuate)[0])
    other = Path(write_clips("other", range(2, 8), range(3))[0])
    manifest.write_text(manifest.read_text() + other.read_text().partition("\n")[2])
    data = {
        "suspects": write_clips("mine", [50], range(3), alter=attenuate)[0],
        "nonmembers": manifest,
    }
    plan = check({"output": tmp_path / "out", "target": echo_backend(), "data": data})
    assert "brought to one level" in plan.groups.notes[-1]


@pytest.mark.slow
def test_outlier_speaker_is_inconclusive_despite_top_score(run_claim):
    results = run_claim(clip_count=8, alter=modulate_amplitude, seconds=2)
    assert results["results"][0]["set_test"]["p_value"] == 0.05
    assert results["summary"]["verdict"] == "inconclusive"
    assert results["results"][0]["issues"][0] == "unlike_cohort"
    assert "not like the cohort (most plainly in length" in results["summary"]["warnings"][0]


@pytest.mark.parametrize(
    ("alter", "expected_note"),
    [
        (lambda audio: Audio(audio.samples / 20, audio.rate), "brought to one level."),
        (lambda audio: audio.at(6600).at(audio.rate), "cut off at 3,000 Hz"),
    ],
)
@pytest.mark.slow
def test_claim_is_decided_after_channel_normalization(run_claim, alter, expected_note):
    results = run_claim(alter=alter)
    assert expected_note in " ".join(results["notes"])
    assert results["summary"]["verdict"] == "used"


def test_check_reports_noise_normalization_without_writing(echo_backend, write_clips, tmp_path):
    def make_noisy_padder(level):
        def alter(audio):
            padded = np.pad(audio.samples, 1500)
            noise = np.random.default_rng(len(padded)).normal(0, level, len(padded))
            return Audio((padded + noise).astype(np.float32), audio.rate)

        return alter

    data = {
        "suspects": write_clips("mine", [50], range(3), alter=make_noisy_padder(3e-3))[0],
        "nonmembers": write_clips("cohort", range(5), range(3), alter=make_noisy_padder(1e-4))[0],
    }
    plan = check({"output": tmp_path / "out", "target": echo_backend(), "data": data})
    assert "given noise 15 dB under its speech" in plan.groups.notes[-1]
    assert not (tmp_path / "out").exists()


@given(st.integers(0, 99))
def test_distance_is_mahalanobis_with_shrinkage(seed):
    rng = np.random.default_rng(seed)
    point, *others = rng.normal(size=(9, 20)) * rng.uniform(0.1, 5, 20)
    mean, std = np.mean(others, 0), np.std(others, 0)
    rows = (others - mean) / std
    precision = np.linalg.inv(np.eye(20) + rows.T @ rows / (distances.SHRINKAGE * 20))
    expected = mahalanobis((point - mean) / std, np.zeros(20), precision)
    assert distances._compute_mahalanobis(point, np.array(others)) == pytest.approx(
        expected, rel=1e-5
    )
