"""Cached work is reused while it is valid, and never otherwise."""

import importlib
import itertools
import sys
from typing import Annotated

import numpy as np
import pytest
from pydantic import PrivateAttr
from scipy import stats

from tts_audit import Backend, InputPath, ModelName, Operational, Options, Prompt
from tts_audit.runtime.store import Store
from tts_audit_checks.drift.permutation_test import has_drifted
from tts_audit_mini.backend import Mini


class FileOptions(Options):
    file: InputPath


class MultiFileBackend(Backend):
    name = "multi-file"

    shards: tuple[InputPath, ...] = ()
    part: FileOptions | None = None
    by_name: dict[str, list[FileOptions]] | None = None
    model: ModelName = "someone/model"

    def load(self):
        raise NotImplementedError


@pytest.mark.parametrize(
    "options",
    [
        lambda file: {"shards": [file]},
        lambda file: {"part": {"file": file}},
        lambda file: {"by_name": {"vocoder": [{"file": file}]}},
        lambda file: {"model": str(file.parent)},
    ],
)
def test_fingerprint_covers_files_in_nested_options(options, tmp_path):
    def compute_fingerprint(directory, content):
        (tmp_path / directory).mkdir(exist_ok=True)
        (file := tmp_path / directory / "weights").write_text(content)
        return MultiFileBackend(**options(file)).fingerprint()

    assert (
        compute_fingerprint("a", "one")
        == compute_fingerprint("b", "one")
        != compute_fingerprint("a", "two")
    )


@pytest.fixture
def labeled_data(write_clips):
    members, texts = write_clips("in", range(6), range(5))
    return {"members": members, "nonmembers": write_clips("out", range(6), range(5, 10))[0]}, texts


class OpaqueBackend(Backend):
    name = "wrapper"
    _model = PrivateAttr()

    def load(self):
        return self._model


def wrap_backend(model):
    wrapper = OpaqueBackend()
    wrapper._model = model
    return wrapper


@pytest.mark.slow
def test_opaque_backend_is_queried_again_after_model_change(run_audit, echo_backend, labeled_data):
    def run(memorized_texts):
        results, _ = run_audit(
            target=wrap_backend(echo_backend(memorized_texts=memorized_texts)), data=labeled_data[0]
        )
        return results["results"][0]["auc"], results["provenance"]["reuse"]

    auc, reuse = run(())
    assert (auc < 0.7, reuse) == (True, "Reused 0 of 120 generations.")
    auc, reuse = run(labeled_data[1])
    assert (auc, "queried again" in reuse) == (1, True)
    auc, reuse = run(())
    assert auc < 0.7
    assert reuse.startswith("Reused 120 of 120 generations, the oldest from 20")


@pytest.fixture
def small_data(write_clips):
    members, texts = write_clips("in", range(2), range(5))
    return {"members": members, "nonmembers": write_clips("out", range(2), range(5, 10))[0]}, texts


@pytest.mark.parametrize(("model_version", "reused_count"), [(None, 0), ("march", 40)])
def test_nondeterministic_model_reuses_generations_only_with_model_version(
    run_audit, echo_backend, small_data, model_version, reused_count
):
    seeds = itertools.count()

    def speak(text, reference):
        return echo_backend().speak(Prompt(text, reference, text), [next(seeds)])[0]

    target = {"name": "function", "speak": speak, "model_version": model_version}
    run_audit(target=target, data=small_data[0])
    results, _ = run_audit(target=target, data=small_data[0])
    assert results["provenance"]["reuse"].startswith(f"Reused {reused_count} of 40")


@pytest.mark.slow
def test_gate_replays_every_clip_and_detects_one_change(run_audit, echo_backend, small_data):
    data, texts = small_data
    config = {"data": data, "gate": {"max_tpr": 0.9, "at_fpr": 0.3}}
    run_audit(target=wrap_backend(echo_backend()), **config)
    echo_backend.requests.clear()
    run_audit(target=wrap_backend(echo_backend()), **config)
    assert len({text for text, _ in echo_backend.requests}) == len(echo_backend.requests) == 20
    last_text = next(text for text, _ in reversed(echo_backend.requests) if text in texts)
    results, _ = run_audit(
        target=wrap_backend(echo_backend(memorized_texts=(last_text,))), **config
    )
    assert results["provenance"]["reuse"].startswith("Reused 0 of")


def test_losses_of_an_opaque_backend_are_recomputed(run_audit, small_data):
    attacks = [{"probe": "both", "extractor": "mel", "scorer": "mean", "repeats": 1}]
    config = {"target": BatchedMini(), "data": small_data[0], "attacks": attacks, "controls": False}
    run_audit(**config)
    reuse = run_audit(**config)[0]["provenance"]["reuse"]
    assert reuse.startswith("Reused 20 of 20 generations and 0 of 20 losses")


@pytest.mark.slow
def test_two_opaque_backends_have_separate_caches(run_audit, echo_backend, labeled_data):
    models = {
        "target": wrap_backend(echo_backend(memorized_texts=labeled_data[1])),
        "base": wrap_backend(echo_backend()),
    }
    for _ in range(2):
        results, _ = run_audit(
            **models, data=labeled_data[0], attacks=[{"extractor": "mel", "repeats": 1}]
        )
        assert results["summary"]["verdict"] == "leak"
    assert results["provenance"]["reuse"].startswith("Reused 120 of 120")


SCORER_SOURCE = """
import numpy as np
from my_scorer.helper import SCALE
from tts_audit import Needs, Scorer, Scores

class ScaledScorer(Scorer):
    name = "scaled"
    needs = property(lambda self: Needs(shadow="optional"))

    def summarise(self, evidence):
        return evidence[0].audited.similarity.mean()

    def score(self, audited, shadow, seed):
        return Scores(SCALE * np.array(audited.summaries), "")
"""


def test_score_cache_key_covers_all_files_of_scorer_package(
    run_audit, echo_backend, small_data, tmp_path, monkeypatch
):
    (package := tmp_path / "my_scorer").mkdir()
    (package / "__init__.py").write_text(SCORER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    scores = []
    for scale in (1, 100):
        (package / "helper.py").write_text(f"SCALE = {scale}")
        for name in ("my_scorer", "my_scorer.helper"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        attack = {"extractor": "mel", "scorer": importlib.import_module("my_scorer").ScaledScorer()}
        _, rows = run_audit(target=echo_backend(), data=small_data[0], attacks=[attack])
        scores.append(float(rows[0]["score"]))
    assert scores[1] == pytest.approx(100 * scores[0])


@pytest.mark.slow
def test_rounded_positions_are_recomputed_and_exact_ones_are_reused(
    run_audit, echo_backend, write_clips, tmp_path
):
    data = {
        "members": write_clips("long", [0], range(2), seconds=50)[0],
        "nonmembers": write_clips("short", [0], range(2, 4))[0],
    }
    attack = {"extractor": "mel", "aligner": "pad", "scorer": "mean", "repeats": 1}
    config = {"target": echo_backend(), "data": data, "attacks": [attack], "controls": False}
    run_audit(**config)
    store = Store(tmp_path / "out/store")
    keys = [path.name for path in store.directory.glob("measurements/*/*")]
    for key in keys:  # Rewrite each entry as version 0.2.0 stored it.
        entry = store.get("measurements", key)
        store.put("measurements", key, entry | {"position": entry["position"].astype("f2")})
    write_times = {key: store.get_mtime("measurements", key) for key in keys}

    run_audit(**config)
    assert len(keys) == 4
    for key in keys:
        positions = store.get("measurements", key)["position"].ravel()
        np.testing.assert_array_equal(positions, np.arange(len(positions)))
        is_reused = store.get_mtime("measurements", key) == write_times[key]
        assert is_reused == (len(positions) < 1024)


class BatchedMini(Mini):
    batch_size: Annotated[int, Operational] = 64


@pytest.mark.slow
def test_operational_option_does_not_invalidate_finetune(run_audit, experiment):
    run_audit(**experiment | {"base": BatchedMini()})
    results, _ = run_audit(**experiment | {"base": BatchedMini(batch_size=8)})
    assert "and 1 of 1 fine-tunes" in results["provenance"]["reuse"]


def test_drift_test_controls_fpr_and_detects_change():
    rng = np.random.default_rng(0)

    def sample_triples(shift):
        values = rng.normal(size=(12, 3, 30)) + 5 * rng.normal(size=(12, 1, 30))
        values[:, 0] += shift
        return values

    assert sum(has_drifted(sample_triples(0)) for _ in range(200)) <= stats.binom.ppf(
        0.99, 200, 0.01
    )
    assert all(has_drifted(sample_triples(0.7)) for _ in range(20))
    assert all(has_drifted(sample_triples(rng.normal(0, 1.5, (12, 30)))) for _ in range(20))
