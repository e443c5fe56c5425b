"""The split, the fine-tunes and the reuse of stored work."""

import pytest
import torch

from tts_audit import Aligner, Alignment, Extractor, InputError, Unusable
from tts_audit.audit import check
from tts_audit_mini.synthesis import MiniSynthesizer
from tts_audit_mini.training import MiniTrainee

QUICK_ATTACK = {"extractor": "mel", "scorer": "mean", "repeats": 2}


def get_speakers(clips):
    return {clip.record.speaker for clip in clips}


@pytest.mark.parametrize("seed", range(3))
def test_split_matches_paper(write_clips, tmp_path, seed):
    corpus, _ = write_clips("all", range(22), range(8))
    config = {"output": tmp_path / "out", "seed": seed, "base": "mini", "data": {"corpus": corpus}}
    cohorts = check(
        config | {"split": {"speakers": 8, "records": 12}, "pretrain": {"speakers": 5}}
    ).cohorts
    speaker_sets = [
        set(cohorts.audited.speakers),
        set(cohorts.shadow.speakers),
        get_speakers(cohorts.pretraining),
    ]
    assert [len(part) for part in speaker_sets] == [8, 8, 5]
    assert len(set.union(*speaker_sets)) == 21
    for cohort in (cohorts.audited, cohorts.shadow):
        nonmembers = [row.clips[0] for row in cohort.records if not row.member]
        member_speakers = {name for name, (member, _) in cohort.speakers.items() if member}
        assert (len(cohort.members), len(nonmembers)) == (12, 12)
        assert len(member_speakers) in (3, 4)  # A speaker may be sampled and contribute no record.
        assert get_speakers(cohort.members) == member_speakers
        assert (
            get_speakers(nonmembers) & member_speakers
            and get_speakers(nonmembers) - member_speakers
        )
        assert len({*cohort.members, *nonmembers, *cohort.validation}) == 24 + 8


def test_split_larger_than_corpus_is_rejected(experiment, tmp_path):
    experiment["output"] = tmp_path
    with pytest.raises(InputError, match=r"split\.speakers.* 100 .* 8") as error:
        check(experiment | {"split": {"speakers": 50}})
    assert error.value.code == "too_few_speakers"
    with pytest.raises(InputError, match=r"split\.records.* 500 ") as error:
        check(experiment | {"split": {"records": 500}})
    assert error.value.code == "too_few_clips"


def test_record_rejected_by_trainer_is_not_a_member(run_audit, experiment, monkeypatch):
    trained_ids, example = [], MiniTrainee.example

    def reject_odd_ids(self, record, audio):
        if int(record.id[-1]) % 2:
            raise Unusable("odd")
        trained_ids.append(record.id)
        return example(self, record, audio)

    monkeypatch.setattr(MiniTrainee, "example", reject_odd_ids)
    results, scores = run_audit(**experiment)
    assert {row["id"] for row in scores if row["member"] == "1"} == set(trained_ids)
    assert any("The trainer refused" in line for line in results["summary"]["warnings"])


@pytest.mark.slow
def test_paper_attack_detects_overfitted_model_and_not_its_base(run_audit, experiment):
    experiment["data"]["corpus"] |= {"speakers": 30, "sentences": 8}
    attack = {"extractor": "contours", "repeats": 2, "scorer": ["lstm", "calibrated"]}
    config = {
        "pretrain": {"speakers": 6, "epochs": 10},
        "finetune": {"epochs": 40},
        "attacks": [attack],
    }
    results, _ = run_audit(**experiment | config)
    assert [result["auc"] > 0.85 for result in results["results"]] == [True, True]
    assert results["summary"]["verdict"] == "leak"
    (base,) = (control for control in results["controls"] if control["name"] == "base")
    assert base["auc_interval"][0] < 0.5 < base["auc_interval"][1]


@pytest.mark.slow
def test_rerun_and_aligner_sweep_generate_nothing(run_audit, experiment, tmp_path, monkeypatch):
    _, first = run_audit(**experiment)
    monkeypatch.setattr(MiniSynthesizer, "__init__", None)
    monkeypatch.setattr(MiniTrainee, "__init__", None)
    assert run_audit(**experiment)[1] == first
    assert not (tmp_path / "out/earlier").exists()

    earlier = (tmp_path / "out/scores.csv").read_bytes()
    results, _ = run_audit(
        **experiment, attacks=[QUICK_ATTACK | {"aligner": ["dtw", "pad"], "repeats": [1, 2]}]
    )
    assert results["results"][-1]["attack"] == "mean[repeats=2,aligner=pad]"
    assert [path.read_bytes() for path in tmp_path.glob("out/earlier/*/scores.csv")] == [earlier]


@pytest.mark.slow
def test_epoch_sweep_trains_once_and_matches_short_run(
    run_audit, experiment, tmp_path, monkeypatch
):
    _, short = run_audit(**experiment, output=tmp_path / "short")
    steps, loss = [], MiniTrainee.loss
    monkeypatch.setattr(MiniTrainee, "loss", lambda *args: steps.append(1) or loss(*args))
    _, swept = run_audit(**experiment | {"finetune": {"epochs": [2, 5]}})
    assert len(steps) == 5
    assert [r["score"] for r in swept if r["attack"] == "quick[epochs=2]"] == [
        r["score"] for r in short
    ]


@pytest.mark.slow
def test_resolved_config_reproduces_audit(run_audit, experiment, tmp_path):
    results, scores = run_audit(
        **experiment, attacks=[QUICK_ATTACK | {"name": "a", "aligner": ["dtw", "pad"]}]
    )
    assert (
        run_audit(**results["provenance"]["config"] | {"output": tmp_path / "again"})[1] == scores
    )


@pytest.mark.slow
def test_top_layers_are_selected_on_shadow(run_audit, experiment, tmp_path):
    """Layer 0 reveals the victim's members, and layer 1 the shadow's."""
    cohorts = check(experiment | {"output": tmp_path / "out"}).cohorts
    member_lengths = [
        {len(clip.record.audio().samples) for clip in cohort.members}
        for cohort in (cohorts.audited, cohorts.shadow)
    ]

    class LengthExtractor(Extractor):
        name = "lengths"

        def load(self):
            return lambda clips: [torch.full((3, 2, 1), len(c.samples)).float() for c in clips]

    class OracleAligner(Aligner):
        name = "oracle"

        def align(self, target, generations):
            levels = torch.tensor(
                [*(int(target.max()) in members for members in member_lengths), 0.5]
            )
            similarity = levels[:, None].expand(len(generations), 3, 2)
            return Alignment(similarity, torch.zeros_like(similarity))

    chain = {"extractor": LengthExtractor(), "aligner": OracleAligner()}
    attacks = [QUICK_ATTACK | chain | {"top_layers": 1}, QUICK_ATTACK | chain | {"layers": [0]}]
    chosen, oracle = run_audit(**experiment, attacks=attacks)[0]["results"]
    assert chosen["chain"]["layers"] == [1]
    assert chosen["auc"] < 0.7 < oracle["auc"]
