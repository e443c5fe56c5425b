"""Errors lose no finished work, and private data stays private."""

import errno
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tts_audit import AuditError, InputError
from tts_audit.pipeline.measure import similarity
from tts_audit.results.files import format_scores, read_results
from tts_audit.results.output_directory import lock_output_directory
from tts_audit.runtime.store import Store
from tts_audit_checks.drift.replay import DETERMINISTIC_CANARY_COUNT
from tts_audit_standard.aligners import Dtw
from tts_audit_standard.extractors.spectral import Mel

TOLERANCE = 1e-4
"""A regenerated clip comes from a smaller batch, which rounds differently."""


def get_scores_by_id(scores):
    return {row["id"]: float(row["score"]) for row in scores}


@pytest.fixture
def labeled_data(write_clips):
    members, texts = write_clips("in", range(3), range(4))
    return {"members": members, "nonmembers": write_clips("out", range(3), range(4, 8))[0]}, texts


@pytest.mark.slow
def test_killed_runs_resume_with_same_scores(tmp_path):
    script = Path(__file__).with_name("kill_and_resume.py")
    process = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert int(process.stdout) == 5
    expected = get_scores_by_id(read_results(tmp_path / "uninterrupted")[1])
    for directory in tmp_path.iterdir():
        assert get_scores_by_id(read_results(directory)[1]) == pytest.approx(
            expected, abs=TOLERANCE
        )


@pytest.mark.slow
def test_corrupt_store_entries_are_recomputed(run_audit, experiment, tmp_path):
    _, scores = run_audit(**experiment)
    rng = random.Random(0)
    for kind in (tmp_path / "out/store").iterdir():
        files = sorted(path for path in kind.rglob("*") if path.is_file())
        for path in rng.sample(files, max(len(files) // 2, 1)):
            data = bytearray(path.read_bytes())
            data[len(data) // 2] ^= 1
            path.write_bytes(rng.choice([data, data[: len(data) // 2], b""]))
    assert get_scores_by_id(run_audit(**experiment)[1]) == pytest.approx(
        get_scores_by_id(scores), abs=TOLERANCE
    )


def test_full_disk_is_reported_and_only_lost_work_is_repeated(
    run_audit, echo_backend, labeled_data, monkeypatch
):
    write, remaining_writes = Store.write, iter(range(24))

    def write_until_full(store, path, data):
        if "generations" in path.parts and next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, path, data)

    with monkeypatch.context() as patch, pytest.raises(AuditError) as error:
        patch.setattr(Store, "write", write_until_full)
        run_audit(target=echo_backend(), data=labeled_data[0])
    assert error.value.code == "disk_full"
    assert len(echo_backend.requests) > 20
    run_audit(target=echo_backend(), data=labeled_data[0])
    assert len(echo_backend.requests) == 2 * 24 + 2 + DETERMINISTIC_CANARY_COUNT


def test_failed_record_is_counted_and_retried(run_audit, echo_backend, labeled_data):
    data, texts = labeled_data
    results, scores = run_audit(target=echo_backend(crashes_on=texts[:1]), data=data)
    (result,) = results["results"]
    assert (len(scores), result["issues"]) == (23, [])
    assert result["failures"]["members"]["failed_generations"] == {
        "the backend raised RuntimeError": 2
    }
    assert result["failures"]["nonmembers"]["lost_rows"] == 0
    assert len(run_audit(target=echo_backend(), data=data)[1]) == 24
    assert len(echo_backend.requests) == 2 * 24 + DETERMINISTIC_CANARY_COUNT


@pytest.mark.parametrize("failure_count", [4, 12])
@pytest.mark.usefixtures("without_default_attacks")
def test_many_failures_are_inconclusive(run_audit, echo_backend, labeled_data, failure_count):
    data, texts = labeled_data
    results, _ = run_audit(
        target=echo_backend(memorized_texts=texts, fails_on=texts[:failure_count]),
        data=data,
        gate={},
    )
    assert (results["summary"]["verdict"], results["gate"]["status"]) == ("inconclusive",) * 2
    assert results["results"][0]["issues"][0] == "too_many_failures"


def test_backend_that_always_raises_stops_run_without_transcript(
    run_audit, echo_backend, labeled_data
):
    texts = tuple(f"secret{s}x{t} words" for s in range(3) for t in range(8))
    with pytest.raises(AuditError) as error:
        run_audit(target=echo_backend(crashes_on=texts), data=labeled_data[0])
    assert error.value.code == "backend_always_fails"
    assert "secret" not in str(error.value)


def test_concurrent_run_on_output_directory_is_rejected(
    run_audit, echo_backend, labeled_data, tmp_path
):
    with lock_output_directory(tmp_path / "out"), pytest.raises(InputError) as error:
        run_audit(target=echo_backend(), data=labeled_data[0])
    assert error.value.code == "output_locked"


def test_nonempty_output_directory_is_rejected_and_unchanged(
    run_audit, echo_backend, labeled_data, tmp_path
):
    before = sorted(tmp_path.iterdir())
    with pytest.raises(InputError) as error:
        run_audit(target=echo_backend(), data=labeled_data[0], output=tmp_path)
    assert error.value.code == "output_not_empty"
    assert sorted(tmp_path.iterdir()) == before


def test_output_is_private_and_clean_keeps_results(
    run_audit, experiment, run_command, tmp_path, monkeypatch
):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    directory = tmp_path / "out"
    run_audit(**experiment, report={"recordings": 2})
    assert not [path for path in (tmp_path / "temp").rglob("*") if path.is_file()]
    assert not [path for path in [directory, *directory.rglob("*")] if path.stat().st_mode & 0o077]
    text = json.loads((directory / "exhibits/index.json").read_text())[0]["text"]
    assert text in (directory / "report.html").read_text()
    results = (directory / "results.json").read_bytes()

    assert run_command("clean", str(directory)).exit_code == 0
    remaining_files = {path.name: path.read_bytes() for path in directory.rglob("[!.]*")}
    assert set(remaining_files) == {"report.html", "results.json", "scores.csv"}
    assert remaining_files["results.json"] == results
    assert not [
        name
        for name, data in remaining_files.items()
        if text.encode() in data or b"data:audio" in data
    ]


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")))
def test_ids_are_escaped_for_spreadsheets_and_round_trip(tmp_path_factory, name):
    score = {"attack": "a", "defense": "none", "level": "record", "id": name, "speaker": "=1+1"}
    score |= {"member": None, "score": -0.5, "p_value": 0.25, "flagged": 0, "finding": ""}
    directory = tmp_path_factory.mktemp("scores")
    (directory / "scores.csv").write_bytes(format_scores([score]).encode())
    (directory / "results.json").write_text('{"format": 1, "results": [], "models": []}')
    assert read_results(directory)[1] == [score]
    assert ",'=1+1,,-0.5," in format_scores([score])


def test_gpu_batching_and_oom_retries_give_same_scores(
    run_audit, echo_backend, labeled_data, tmp_path, monkeypatch
):
    attacks = [{"level": ["record", "speaker"], "extractor": "mel", "scorer": "mean", "repeats": 3}]
    config = {
        "target": echo_backend(),
        "base": echo_backend(memorized_texts=labeled_data[1]),
        "data": labeled_data[0],
        "attacks": attacks,
    }
    _, unbatched_scores = run_audit(**config)
    batch_sizes, tf32_flags, encode = [], set(), Mel().load()

    def encode_with_memory_limit(clips):
        batch_sizes.append(len(clips))
        tf32_flags.add(torch.backends.cudnn.allow_tf32)
        if len(clips) > 9:
            raise torch.OutOfMemoryError
        return encode(clips)

    monkeypatch.setattr(Mel, "load", lambda _: encode_with_memory_limit)
    monkeypatch.setattr(similarity, "device", lambda: torch.device("cuda"))
    monkeypatch.setattr(similarity, "MAX_GENERATIONS_PER_CALL", 2)
    monkeypatch.setattr(similarity, "ORIGINALS_PER_TASK", 16)
    assert run_audit(**config, output=tmp_path / "batched")[1] == unbatched_scores
    assert max(batch_sizes) == 16 * 7
    assert tf32_flags == {False}  # TF32 rounding would depend on the batch.
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("owner", "method_name"), [(Mel, "compute_features"), (Dtw, "align")])
def test_oom_on_single_clip_stops_run_with_hint(
    run_audit, echo_backend, labeled_data, monkeypatch, owner, method_name
):
    monkeypatch.setattr(owner, method_name, Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(AuditError) as error:
        run_audit(target=echo_backend(), data=labeled_data[0])
    assert error.value.code == "out_of_memory"


@pytest.mark.parametrize("name", ["check", "run", "report", "clean"])
def test_read_only_output_directory_is_reported(
    run_audit, echo_backend, labeled_data, run_command, monkeypatch, name
):
    """The permission error is simulated, since the tests may run as root."""
    directory = run_audit(target=echo_backend(), data=labeled_data[0])[0].directory
    monkeypatch.setattr("os.access", lambda path, mode, **_: not mode & 2 and Path(path).exists())
    monkeypatch.setattr(Path, "touch", Mock(side_effect=PermissionError(errno.EACCES, "No")))
    config = {"output": "out", "target": "mini", "data": labeled_data[0]}
    result = run_command(name, "audit.yaml" if name in ("check", "run") else "out", config=config)
    assert result.exit_code == 2
    assert "can't write to" in result.output
    assert (directory / "store").exists()
