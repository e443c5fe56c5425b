"""Query counts, early stopping, cost estimates, and limits on threads and memory."""

import gc
import io
from collections import Counter

import numpy as np
import psutil
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import tts_audit
from tts_audit import Audio, compute_digest
from tts_audit.data.cohort import shuffle_by_hash
from tts_audit.pipeline.cost import count_generations, estimate_disk_bytes
from tts_audit.pipeline.plan import sequential
from tts_audit.runtime import disk_spill, process
from tts_audit.statistics.roc import compute_auc_score_interval
from tts_audit.training import loop

DEFAULT_ATTACK = {"extractor": "mel"}


@pytest.fixture
def manifests(write_clips):
    return write_clips("a", range(5), range(4)), write_clips("b", range(5), range(4, 8))


def build_data(manifests):
    return {"members": manifests[0][0], "nonmembers": manifests[1][0]}


def count_requests(echo_backend):
    return Counter(text for text, _ in set(echo_backend.requests))


def test_extra_repeats_go_only_to_top_rows(run_audit, echo_backend, manifests):
    run_audit(
        target=echo_backend(memorized_texts=manifests[0][1][:5]),
        data=build_data(manifests),
        attacks=[DEFAULT_ATTACK | {"extra_repeats": 4}],
    )
    assert count_requests(echo_backend).total() / 40 == pytest.approx(2.8)
    assert {count_requests(echo_backend)[text] for text in manifests[0][1][:5]} == {6}


def test_explicit_repeats_apply_to_every_row(run_audit, echo_backend, manifests):
    run_audit(
        target=echo_backend(), data=build_data(manifests), attacks=[DEFAULT_ATTACK | {"repeats": 3}]
    )
    assert set(count_requests(echo_backend).values()) == {3}


@pytest.mark.parametrize("with_base", [True, False])
@pytest.mark.slow
def test_queries_are_independent_of_labels(run_audit, echo_backend, manifests, tmp_path, with_base):
    models = {"target": echo_backend(memorized_texts=manifests[0][1][::3]), "controls": False}
    models |= {"base": echo_backend(memorized_texts=("",))} if with_base else {}
    counts = []
    for order in (manifests, manifests[::-1]):
        echo_backend.requests.clear()
        run_audit(
            **models,
            data=build_data(order),
            attacks=[DEFAULT_ATTACK, DEFAULT_ATTACK | {"extra_repeats": 4}],
            output=tmp_path / str(len(counts)),
        )
        counts.append(count_requests(echo_backend))
    assert counts[0] == counts[1]


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_gate_stops_early_only_on_failure(
    run_audit, echo_backend, write_clips, monkeypatch, run_command
):
    monkeypatch.setattr(sequential, "MIN_INTERIM_GROUP_SIZE", 20)
    manifests = write_clips("a", range(20), range(5)), write_clips("b", range(20), range(5, 10))
    config = {
        "target": echo_backend(memorized_texts=manifests[0][1]),
        "data": build_data(manifests),
        "attacks": [DEFAULT_ATTACK],
    }
    gate = {"max_tpr": 0.25, "at_fpr": 0.2}
    results, scores = run_audit(**config, gate=gate, controls=False)
    assert results["gate"]["status"] == "fail"
    assert 25 < len([row for row in scores if row["level"] == "record"]) < 80
    assert "not scored or ranked" in run_command("exposed", "out").stderr
    [result] = results["results"][:1]
    unit_counts = result["members"], result["nonmembers"]
    assert (
        result["auc_interval"][0]
        <= compute_auc_score_interval(result["auc"], *unit_counts, 0.005)[0]
    )
    plan = tts_audit.check({**config, "gate": gate}, progress=False)
    assert sum(interim.alpha for interim in sequential.iter_interim_plans(plan)) == pytest.approx(
        0.05
    )
    results, scores = run_audit(**config, gate=gate | {"stop_early": False}, controls=False)
    assert len([row for row in scores if row["level"] == "record"]) == 200
    lenient_gate = {"max_tpr": 0.9, "at_fpr": 0.2}
    results, scores = run_audit(
        **config | {"target": echo_backend()}, gate=lenient_gate, controls=False
    )
    assert results["gate"]["status"] == "pass"
    assert len([row for row in scores if row["level"] == "record"]) == 200


@pytest.mark.slow
def test_disk_estimate_bounds_noise_at_48_khz(run_audit, manifests, tmp_path):
    def speak(text, reference):
        return np.random.uniform(-1, 1, int(48_000 * 1.3 * reference.seconds)), 48_000

    config = {
        "target": speak,
        "data": build_data(manifests),
        "attacks": [DEFAULT_ATTACK | {"repeats": 4}],
    }
    directory = run_audit(**config)[0].directory
    used_bytes = sum(path.stat().st_blocks * 512 for path in directory.rglob("*"))
    assert (
        used_bytes < estimate_disk_bytes(tts_audit.check(config, progress=False)) < 5 * used_bytes
    )


@pytest.mark.slow
def test_generation_estimate_bounds_shared_base(run_audit, experiment, tmp_path):
    attack = DEFAULT_ATTACK | {"extra_repeats": 4}
    config = experiment | {"finetune": {"epochs": [1, 3, 5]}, "attacks": [attack]}
    generation_count = len([*run_audit(**config)[0].directory.glob("store/generations/*/*")])
    plan = sequential.build_worst_case_plan(tts_audit.check(config, progress=False))
    assert 0.85 < generation_count / count_generations(plan).total() <= 1


@pytest.mark.slow
def test_check_times_local_model_unless_quick(run_command, experiment):
    config = experiment | {"attacks": [DEFAULT_ATTACK]}
    assert "fine-tuning" in run_command("check", config=config).output.partition("short trial")[2]
    assert "short trial" not in run_command("check", "--quick").output


@given(
    st.sampled_from(["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"]),
    st.sampled_from(["WAV", "W64"]),
    st.integers(1, 3),
    st.floats(0, 1.5),
)
def test_both_decoders_match_libsndfile(subtype, container, channels, start):
    file, samples = io.BytesIO(), np.random.default_rng(0).uniform(-1, 1, (16_000, channels))
    soundfile.write(file, samples, 8000, subtype, format=container)
    expected = soundfile.read(io.BytesIO(file.getvalue()), always_2d=True)[0].mean(1)
    actual = Audio.read(file.getvalue(), start, start + 0.25).samples
    assert actual == pytest.approx(
        expected[round(start * 8000) : round((start + 0.25) * 8000)], abs=1e-6
    )


def test_decoding_leaks_no_threads():
    file = io.BytesIO()
    soundfile.write(file, np.zeros((8000, 2)), 8000, format="FLAC")
    thread_count = psutil.Process().num_threads()
    gc.disable()
    try:
        for _ in range(50):
            Audio.read(file.getvalue())
        assert psutil.Process().num_threads() <= thread_count
    finally:
        gc.enable()


def test_compute_context_limits_threads_to_cpu_quota(monkeypatch):
    monkeypatch.setattr(process, "count_usable_cores", lambda: 2)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(6)
    try:
        with process.compute_context():
            assert torch.get_num_threads() == 2
        assert torch.get_num_threads() == 6
    finally:
        torch.set_num_threads(thread_count)


def train_mini():
    backend = tts_audit.create("backend", "mini")
    records = tts_audit.create("corpus", {"format": "generated", "speakers": 1}).read().records
    training = tts_audit.Training(backend.load_for_training(), backend.recipe, records)
    [*_] = training.run(2)
    return torch.cat([parameter.detach().flatten() for parameter in training.parameters])


def test_spilled_examples_give_same_weights(monkeypatch):
    in_memory = train_mini()
    monkeypatch.setattr(disk_spill, "MAX_BYTES", 0)
    assert torch.equal(train_mini(), in_memory)


@pytest.mark.slow
def test_spilled_summaries_give_same_scores(run_audit, experiment, tmp_path, monkeypatch):
    lstm = {"name": "lstm", "epochs": 2}
    config = experiment | {
        "attacks": [DEFAULT_ATTACK | {"repeats": 2, "scorer": [lstm, "calibrated"]}]
    }
    in_memory = run_audit(**config)[1]
    monkeypatch.setattr(disk_spill, "MAX_BYTES", 0)
    assert run_audit(**config | {"output": tmp_path / "spilled"})[1] == in_memory


@given(st.lists(st.text(), unique=True), st.integers())
def test_shuffle_by_hash_orders_by_digest(names, seed):
    assert shuffle_by_hash(names, seed) == sorted(
        names, key=lambda name: compute_digest(compute_digest(seed), name)
    )


@pytest.mark.parametrize(
    ("is_allowed", "is_supported"), [(True, True), (True, False), (False, True)]
)
def test_mixed_precision_requires_trainee_flag_and_device_support(
    monkeypatch, is_allowed, is_supported
):
    monkeypatch.setattr(loop, "gpu_has_bfloat16", lambda: is_supported)
    backend = tts_audit.create("backend", "mini")
    records = tts_audit.create("corpus", {"format": "generated", "speakers": 1}).read().records
    trainee, output_dtypes = backend.load_for_training(), set()
    trainee.mixed_precision = is_allowed
    for layer in trainee.module.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda _, __, output: output_dtypes.add(output.dtype))
    training = tts_audit.Training(trainee, backend.recipe, records)
    next(training.run())
    assert (torch.bfloat16 in output_dtypes) == (is_allowed and is_supported)
    assert {parameter.dtype for parameter in training.parameters} == {torch.float32}
