"""The paired comparison of two audits, and `tts-audit compare`."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.special import ndtr, ndtri
from sklearn.metrics import roc_auc_score

from tts_audit import InputError
from tts_audit.results.files import format_scores, read_results
from tts_audit_report.commands import compare
from tts_audit_report.paired import PairedComparison

SPEAKER_COUNT, CLIPS_PER_SPEAKER = 24, 10


def simulate_runs(rng, mean_shifts, design="same rows", correlation=0.8):
    """Return the rows of two runs. Scores have unit variance, 40% of it between speakers."""
    index = np.arange(SPEAKER_COUNT * CLIPS_PER_SPEAKER)
    speaker = index if design == "unnamed speakers" else index // CLIPS_PER_SPEAKER

    def sample_noise():
        speaker_effects, clip_effects = rng.normal(size=(2, len(index)))
        return 0.4**0.5 * speaker_effects[speaker] + 0.6**0.5 * clip_effects

    common, runs = sample_noise(), []
    for is_second, mean_shift in enumerate(mean_shifts):
        member = speaker // (2 if is_second and design == "other labels" else 1) % 2
        scores = (
            correlation**0.5 * common
            + (1 - correlation) ** 0.5 * sample_noise()
            + mean_shift * member
        )
        overlap = index[60:] if is_second else index[:-60]
        runs.append(
            [
                {"level": "speaker" if design == "draws" else "record", "id": str(i)}
                | {"speaker": "" if design == "unnamed speakers" else f"s{speaker[i]}"}
                | {"member": member[i], "score": scores[i]}
                for i in (overlap if design == "partial overlap" else index)
            ]
        )
    return runs


def get_width(difference):
    return np.ptp(difference["interval"])


@pytest.mark.parametrize(
    "design", ["same rows", "partial overlap", "other labels", "unnamed speakers", "draws"]
)
@pytest.mark.slow
def test_intervals_cover_true_difference(design):
    rng, mean_shifts, actual = np.random.default_rng(0), np.array([1.5, 1.0]), []
    expected = np.diff([ndtr(mean_shifts / 2**0.5), ndtr(mean_shifts - ndtri(0.99))])[:, 0]
    for _ in range(200):
        paired = PairedComparison(*simulate_runs(rng, mean_shifts, design), resamples=200)
        actual.append(
            [
                [rate["difference"], *rate["interval"]]
                for rate in (paired.compute_auc(), paired.compute_tpr())
            ]
        )
    estimates, low, high = np.array(actual).transpose(2, 0, 1)
    coverage = ((low <= expected) & (expected <= high)).mean(0)
    print(f"{design}: AUC {coverage[0]:.1%}, TPR at 1% FPR {coverage[1]:.1%}")
    assert coverage.min() >= 0.92  # 95%, less two standard errors of this simulation.
    # A speaker's draws count as one unit, so their interval is the widest.
    tolerance = 2.5 if design == "draws" else 1.6
    assert (high - low)[:, 0].mean() < tolerance * 3.92 * estimates[:, 0].std()


def test_difference_uses_all_rows_and_ignores_order():
    a, b = simulate_runs(np.random.default_rng(1), [2, 1], "partial overlap")
    aucs = [
        roc_auc_score([r["member"] for r in rows], [r["score"] for r in rows]) for rows in (a, b)
    ]
    forward = PairedComparison(a, b).compute_auc()
    backward = PairedComparison(b[::-1], a).compute_auc()
    assert forward["difference"] == pytest.approx(aucs[1] - aucs[0])
    assert forward["interval"] == pytest.approx([-x for x in backward["interval"][::-1]], abs=0.02)


def test_shared_speakers_narrow_interval_to_nonzero_width():
    a, b = simulate_runs(np.random.default_rng(2), [1, 1], correlation=0.95)
    other_speakers = [row | {"speaker": "other " + row["speaker"]} for row in b]
    assert get_width(PairedComparison(a, b).compute_auc()) < 0.5 * get_width(
        PairedComparison(a, other_speakers).compute_auc()
    )
    separated = [row | {"score": row["member"]} for row in a]
    for rows in (a, separated):
        paired = PairedComparison(rows, rows)
        for low, high in (paired.compute_auc()["interval"], paired.compute_tpr()["interval"]):
            assert low < -0.001 < 0.001 < high


def test_unnamed_speakers_are_paired_by_recording():
    a, b = simulate_runs(np.random.default_rng(3), [1, 1])
    assert PairedComparison(a, b).is_clustered_by_speaker
    assert not PairedComparison(a, [row | {"speaker": ""} for row in b]).is_clustered_by_speaker


@pytest.fixture
def runs(run_audit, echo_backend, write_clips, tmp_path, tmp_path_factory):
    """Return copies of two cached audits: of a checkpoint that leaks, and of one that does not."""
    cache_directory = tmp_path_factory.getbasetemp() / "checkpoints"
    if not cache_directory.exists():
        members, texts = write_clips("in", range(8), range(4))
        data = {"members": members, "nonmembers": write_clips("rest", range(8), range(4, 8))[0]}
        for name, memorized_texts in (("old", texts), ("new[red]", ())):
            run_audit(
                output=cache_directory / name,
                target=echo_backend(memorized_texts=memorized_texts),
                data=data,
                controls=False,
            )
            shutil.rmtree(cache_directory / name / "store")
    return [
        shutil.copytree(cache_directory / name, tmp_path / name) for name in ("old", "new[red]")
    ]


@contextmanager
def edit_results(directory):
    results, scores = read_results(directory)
    yield results, scores
    (directory / "results.json").write_text(json.dumps(results))
    (directory / "scores.csv").write_text(format_scores(scores), newline="")


def add_attack(directory, name, source_directory):
    source, rows = read_results(source_directory)
    with edit_results(directory) as (results, scores):
        results["results"].append(source["results"][0] | {"attack": name})
        scores += [row | {"attack": name} for row in rows if row["attack"] == "quick"]


def run_compare(*arguments):
    return CliRunner().invoke(compare, list(map(str, arguments)), catch_exceptions=False).stdout


def compare_as_json(a, b):
    return json.loads(run_compare(a, b, "--json"))


def test_compare_detects_smaller_leak(runs, tmp_path):
    old, new = runs
    actual = compare_as_json(old, new)
    (pair,) = actual["results"]
    before, after = (read_results(run)[0]["results"][0]["auc"] for run in runs)
    assert (actual["verdict"], pair["resampled"]) == ("less", "speakers")
    assert pair["auc"]["difference"] == pytest.approx(after - before)
    assert pair["rows"] == {"a": 64, "b": 64, "shared": 64, "relabelled": 0}
    assert compare_as_json(new, old)["verdict"] == "more"
    assert compare_as_json(old, old)["verdict"] == "inconclusive"

    output = run_compare(old, new, "--html", page := tmp_path / "both.html")
    assert all(text in output for text in ("B leaks less than A.", "new[red]", "TPR at 1% FPR"))
    assert "<h1>B leaks less than A.</h1>" in page.read_text()
    assert page.stat().st_mode & 0o077 == 0
    with pytest.raises(InputError) as error:
        run_compare(old, new, "--html", old / "report.html")
    assert error.value.code == "output_not_writable"


def test_compare_warns_of_unmatched_rows_and_attacks(runs):
    old, new = runs
    with edit_results(old) as (_, scores):
        del scores[:8]
        scores[0]["member"] = 1 - scores[0]["member"]
    add_attack(new, "extra", source_directory=new)
    warnings = " ".join(compare_as_json(new, old)["warnings"])
    assert "A has 64 rows and B 56; they share 56, of which 1 changed group" in warnings
    assert "left out: 1 (extra)" in warnings
    assert "B's own audit finds that it leaks" in warnings


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda result: result["chain"].update(repeats=1), "differs between the runs in repeats"),
        (lambda result: result["void"].append("A control failed."), "B: A control failed."),
    ],
)
def test_changed_attack_or_invalid_result_is_inconclusive(runs, change, warning):
    with edit_results(runs[1]) as (results, _):
        change(results["results"][0])
    actual = compare_as_json(*runs)
    assert actual["results"][0]["auc"]["interval"][1] < 0
    assert actual["verdict"] == "inconclusive"
    assert warning in " ".join(actual["warnings"])


def test_lower_auc_is_inconclusive_while_other_attack_succeeds(runs):
    for directory in runs:
        add_attack(directory, "strong", source_directory=runs[0])
    actual = compare_as_json(*runs)
    assert [pair["change"] for pair in actual["results"]] == ["less", "inconclusive"]
    assert actual["verdict"] == "inconclusive"


def test_incomparable_runs_are_rejected(runs, tmp_path):
    old, new = runs

    def assert_rejected(code, other=new, match=None):
        with pytest.raises(InputError, match=match) as error:
            run_compare(old, other)
        assert error.value.code == code

    assert_rejected("no_results", tmp_path / "missing")
    add_attack(new, "other", source_directory=new)
    with edit_results(new) as (results, _):
        del results["results"][0]
    assert_rejected("no_common_attack", match="quick.*other")
    with edit_results(new) as (_, scores):
        scores.clear()
    assert_rejected("corrupt_results")
    with edit_results(new) as (results, _):
        results["kind"] = "claim"
    assert_rejected("no_rates")
