"""The content of report.html."""

import base64
import csv
import html
import io
import json
import re
import runpy
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tts_audit
from tts_audit import Audio, InputError
from tts_audit.results.schema import format_percent
from tts_audit_report.html import curves, defenses, render_report, sweeps
from tts_audit_report.html.charts import Axis
from tts_audit_report.html.exhibits import read_exhibits
from tts_audit_report.html.page import format_inline_code
from tts_audit_report.run import Run

QUICK_ATTACK = {"name": "quick", "extractor": "mel", "scorer": "mean", "repeats": 2}


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("kept") / "out"


@pytest.fixture
def leak_directory(run_owner_audit, cache_directory, tmp_path):
    """Return a copy of the cached audit of a model that leaks."""
    if not cache_directory.exists():
        shutil.copytree(run_owner_audit(), cache_directory, ignore=shutil.ignore_patterns("store"))
    return shutil.copytree(cache_directory, tmp_path / "leaky")


@pytest.fixture
def run_owner_audit(run_audit, echo_backend, write_clips, tmp_path):
    """Return a function that audits a model and returns the output directory."""

    def run(group="members", memorizes=True, alter=lambda audio: audio, **config):
        members, texts = write_clips("in", range(6), range(4), alter=alter, sex=get_sex)
        nonmembers, _ = write_clips("rest", range(6), range(4, 8), sex=get_sex)
        target = echo_backend(memorized_texts=texts if memorizes else ())
        config.setdefault("controls", False)
        run_audit(target=target, data={group: members, "nonmembers": nonmembers}, **config)
        return tmp_path / "out"

    return run


def get_sex(speaker, clip_index):
    return ("female", "male")[speaker % 2]


def get_section(page, name):
    return re.search(rf'<(section|header) id="{name}">(.*?)</\1>', page, re.S)[2]


def get_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def edit_results(directory, change):
    results = json.loads((directory / "results.json").read_bytes())
    change(results)
    (directory / "results.json").write_text(json.dumps(results))


def read_points(chart, mark):
    """Return the points of `mark` in data coordinates, derived from the ticks of `chart`."""
    pixels = np.array(re.findall(r"(-?[\d.]+)[, ](-?[\d.]+)", mark.path.split("m")[0]), float)
    coordinates = []
    for axis, scale, column in ((chart.x, chart.scale_x, 0), (chart.y, chart.scale_y, 1)):
        ticks = list(axis.ticks)
        line = np.polyfit([scale(t) for t in ticks], np.log(ticks) if axis.log else ticks, 1)
        actual = np.polyval(line, pixels[:, column])
        coordinates.append(np.exp(actual) if axis.log else actual)
    return np.array(coordinates).T


def read_marks(chart, kind):
    return [read_points(chart, mark) for mark in chart.marks if mark.kind == kind]


def test_first_screen_has_whole_summary(run_owner_audit):
    directory = run_owner_audit(gate={"max_tpr": 0.25, "at_fpr": 0.2})
    page, results = (directory / "report.html").read_text(), Run.read(directory).results
    summary_text, summary = get_text(get_section(page, "answer")), results["summary"]
    assert summary["verdict"] == "leak"
    assert summary["headline"] in summary_text
    for key in ("evidence", "warnings", "limits", "next_steps"):
        assert summary[key]
        assert all(line.replace("`", "") in summary_text for line in summary[key])
    assert "Release gate: fail" in summary_text
    assert "By sex" in get_text(get_section(page, "slices"))
    config = html.unescape(re.search("<pre>(.*)</pre>", page, re.S)[1])
    assert yaml.safe_load(config) == results["provenance"]["config"]
    assert all(model["hash"] in page for model in results["provenance"]["models"])


def test_failed_control_marks_all_figures_invalid(run_owner_audit):
    directory = run_owner_audit(
        alter=lambda audio: Audio(audio.samples[:3000] * 0.2, audio.rate), controls=True
    )
    page = render_report(directory)
    assert "control failed" in get_text(get_section(page, "answer"))
    assert 'class="tiles"' not in page
    assert all("not valid" in get_section(page, name) for name in ("results", "curves", "exposure"))
    assert "not a finding" in get_section(page, "exposure")


@pytest.mark.parametrize("group", ["members", "suspects"])
def test_report_states_failed_generations(run_audit, echo_backend, write_clips, tmp_path, group):
    manifest, texts = write_clips("in", [0], range(3), named=False)
    data = {group: manifest, "nonmembers": write_clips("rest", [0], range(3, 6), named=False)[0]}
    run_audit(
        target=echo_backend(fails_on=texts), data=data, attacks=[QUICK_ATTACK | {"repeats": [1, 2]}]
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "3 of 3 rows were lost" in get_text(get_section(page, "answer"))
    assert "No result can be relied on" in get_section(page, "answer")
    assert "cut off 6" in get_section(page, "provenance")


def test_report_is_rebuilt_from_two_files_without_private_data(
    leak_directory, run_command, tmp_path
):
    copy = tmp_path / "copy"
    copy.mkdir()
    for name in ("results.json", "scores.csv"):
        shutil.copy(leak_directory / name, copy)
    assert run_command("report", "copy").exit_code == 0
    page = (copy / "report.html").read_text()
    assert page == (leak_directory / "report.html").read_text()
    assert "base64" not in page
    assert "secret" not in page.partition("<pre>")[0]  # This model's own options list its texts.


def test_charts_plot_stored_values(run_owner_audit):
    run = Run.read(run_owner_audit(memorizes=False))
    (result,) = run.results["results"]
    roc, histogram = curves.build_figures(run).figures[0].charts
    curve = {key: np.maximum(rates, 0.001) for key, rates in result["roc"].items()}
    assert roc.x.log and roc.y.log
    assert read_marks(roc, "line")[0] == pytest.approx(np.c_[curve["fpr"], curve["tpr"]], rel=0.01)
    band = np.r_[curve["low"], curve["high"][::-1]]
    assert read_marks(roc, "band")[0][:, 1] == pytest.approx(band, rel=0.01)
    for member, steps in zip((1, 0), read_marks(histogram, "area"), strict=True):
        scores = [row["score"] for row in run.get_rows(result) if row["member"] == member]
        centers, fractions = (steps[1:-1:2, 0] + steps[2::2, 0]) / 2, steps[1:-1:2, 1]
        assert fractions.sum() == pytest.approx(1, abs=0.01)
        assert centers @ fractions == pytest.approx(np.mean(scores), abs=centers[1] - centers[0])


def test_exposure_tables_sort_members_by_score(leak_directory):
    with (leak_directory / "scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["member"] == "1"]
    rows.sort(key=lambda row: -float(row["score"]))
    speakers, recordings = get_section(render_report(leak_directory), "exposure").split(
        "<h3>Recordings"
    )
    first_cells = re.compile('<tr><td class="name">(.*?)</td>')
    assert first_cells.findall(recordings) == [row["id"] for row in rows]
    totals = {
        name: sum(float(row["score"]) for row in rows if row["speaker"] == name)
        for name in {row["speaker"] for row in rows}
    }
    assert first_cells.findall(speakers) == sorted(totals, key=totals.get, reverse=True)


def test_claim_shows_flags_only_if_primary_test_confirms(run_owner_audit):
    directory = run_owner_audit("suspects", attacks=[QUICK_ATTACK | {"repeats": [1, 2]}])
    assert "p-value" in get_section(render_report(directory), "sweeps")
    assert "Flagged as" in get_section(render_report(directory), "exposure")
    edit_results(directory, lambda results: results["summary"].update(verdict="inconclusive"))
    edit_results(directory, lambda results: results["results"][0].update(verdict="inconclusive"))
    page = render_report(directory)
    exposure = get_section(page, "exposure")
    assert re.findall('class="tag .*?">(.*?)<', get_section(page, "results")) == [
        "inconclusive",
        "does not decide",
    ]
    assert "flagged" not in exposure.lower()
    assert "not a finding" in exposure


def test_sweep_has_one_curve_per_other_setting(run_owner_audit):
    run = Run.read(
        run_owner_audit(attacks=[QUICK_ATTACK | {"repeats": [2, 1], "aligner": ["dtw", "pad"]}])
    )
    figures = {figure.title: figure for figure in sweeps.build_figures(run).figures}
    assert set(figures) == {"By repeats, record level", "By aligner, record level"}
    for repeats, result in enumerate(run.results["results"]):
        result["auc"] = 0.3 + repeats / 10
    aucs = {tuple(r["sweep"].values()): r["auc"] for r in run.results["results"]}
    (chart,) = (f.charts[0] for f in sweeps.build_figures(run).figures if "repeats," in f.title)
    assert list(chart.legend) == ["quick, aligner dtw", "quick, aligner pad", "Chance"]
    for aligner, line in zip(("dtw", "pad"), read_marks(chart, "line"), strict=True):
        assert line == pytest.approx(np.array([(n, aucs[n, aligner]) for n in (1, 2)]), abs=0.03)


def test_defense_is_plotted_at_strongest_attack_and_quality(leak_directory):
    def defend(results):
        results["results"].append(results["results"][0] | {"attack": "other"})
        undefended, model = list(results["results"]), results["models"].pop()
        for step, snr in enumerate([None, 30, 20]):
            name, sweep = (f"noise[snr_db={snr}]", {"snr_db": snr}) if snr else ("none", {})
            quality = {"clips": 4, "extractor": "mel", "wer": step / 5, "wer_interval": [0, 0.5]}
            quality |= {"speaker_similarity": 0.8, "speaker_similarity_interval": [0.7, 0.9]}
            stack = [{"name": "noise", **sweep}] if snr else []
            changes = {"defense": name, "defense_sweep": sweep, "stack": stack, "quality": quality}
            results["models"].append(model | changes)
            for result, auc in zip(
                undefended if snr else [], (0.55, 0.9 - step / 10), strict=False
            ):
                results["results"].append(result | {"defense": name, "auc": auc})

    edit_results(leak_directory, defend)
    run = Run.read(leak_directory)
    dots = np.vstack(read_marks(defenses.build_figures(run).figures[0].charts[0], "dot"))
    assert dots == pytest.approx(np.array([(0, 1), (0.2, 0.8), (0.4, 0.7)]), abs=0.01)
    (figure,) = sweeps.build_figures(run).figures
    assert figure.title == "By noise snr_db, record level"
    assert read_marks(figure.charts[0], "line")[1][:, 1] == pytest.approx([0.7, 0.8], abs=0.01)
    assert "noise[snr_db=20]" in get_text(get_section(render_report(leak_directory), "defenses"))


@pytest.mark.slow
def test_exhibits_embed_audio_and_transcripts(run_owner_audit, echo_backend):
    directory = run_owner_audit(base=echo_backend(), report={"recordings": 2}, controls=True)
    page = render_report(directory)
    index = json.loads((directory / "exhibits/index.json").read_bytes())
    embedded = [base64.b64decode(wav) for wav in re.findall(r'audio/wav;base64,([^"]*)', page)]
    files = [directory / "exhibits" / file for entry in index for file in entry["audio"].values()]
    assert len(files) == 6
    assert embedded == [file.read_bytes() for file in files]
    assert all(entry["text"] in get_section(page, "exhibits") for entry in index)
    assert "private audio" in get_section(page, "answer")
    files[0].write_bytes(b"RIFF")
    with pytest.raises(InputError) as error:
        render_report(directory)
    assert error.value.code == "corrupt_exhibits"


def test_spectrogram_locates_tone_in_time_and_frequency(tmp_path):
    time = np.arange(30_000) / 16_000
    tone = 0.5 * np.sin(2 * np.pi * 6000 * time) * np.exp(-(((time - 0.5) / 0.02) ** 2))
    (tmp_path / "a.wav").write_bytes(Audio(tone.astype(np.float32), 16_000).wav())
    (tmp_path / "index.json").write_text('[{"audio": {"original": "../a.wav"}, "similarity": {}}]')
    ((chart, _),) = read_exhibits(tmp_path)[0].spectrograms
    with av.open(io.BytesIO(base64.b64decode(chart.image.partition(",")[2]))) as image:
        is_dark = next(image.decode()).to_ndarray(format="gray") < 100
    row, column = np.argwhere(is_dark).mean(0) / is_dark.shape
    assert column * chart.x.high == pytest.approx(0.5, abs=0.02)
    assert (1 - row) * chart.y.high == pytest.approx(6, abs=0.1)


@pytest.mark.parametrize("attacks", [1, 50])
@pytest.mark.slow
def test_report_of_100_000_scores_is_under_5_mb(leak_directory, attacks):
    benchmark = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/report_speed.py"))
    benchmark["inflate"](leak_directory, attacks)
    assert (leak_directory / "scores.csv").read_text().count("\n") == 100_001
    page = render_report(leak_directory)
    assert len(page.encode()) < 5e6
    assert f"top 500 of {50_000 // attacks:,}" in page


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-(2.0**40), 2.0**40, width=32), min_size=1, max_size=3))
def test_axis_spans_values_with_distinct_ticks(numbers):
    axis = Axis.from_values("", numbers)
    tolerance = 1e-5 * (axis.high - axis.low)
    assert axis.low - tolerance <= min(numbers) <= max(numbers) <= axis.high + tolerance
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 8


def test_format_percent_and_inline_code():
    fractions = [0, 0.0004, 0.025, 0.5, 0.996, 0.9999, 1]
    assert [*map(format_percent, fractions)] == [
        "0%",
        "<0.1%",
        "2.5%",
        "50%",
        "99.6%",
        ">99.9%",
        "100%",
    ]
    assert format_inline_code("Set `gate` <b>") == "Set <code>gate</code> &lt;b&gt;"


def test_terms_link_to_glossary_and_scope_is_stated(leak_directory):
    page = render_report(leak_directory)
    linked = set(re.findall(r'class="term" href="#([\w-]+)"', page))
    assert len(linked) > 5
    assert linked <= set(re.findall(r'id="([\w-]+)"', get_section(page, "terms")))
    scope = get_text(get_section(page, "scope"))
    assert re.search("Membership inference, recordings ?leak", scope)
    assert re.search("Attribute inference ?not tested", scope)
    assert re.search("Read the model's weights ?no", scope)


def test_tpr_is_hidden_if_sample_is_too_small(leak_directory):
    summary_text = get_text(get_section(render_report(leak_directory), "answer"))
    assert "too few to measure" in summary_text
    assert "detects" not in summary_text
    assert "at most 1 time in 20" in summary_text


@pytest.mark.slow
def test_printed_config_reproduces_audit(run_audit, experiment, tmp_path, monkeypatch):
    experiment["data"]["corpus"] |= {"speakers": 4, "sentences": 4}
    recipe = {"epochs": [1, 2], "lora": {"rank": [2, 4]}}
    results, _ = run_audit(**experiment | {"finetune": recipe}, controls=False)
    printed = html.unescape(re.search("<pre>(.*)</pre>", results.report.read_text(), re.S)[1])
    shutil.rmtree(results.directory)
    (fresh := tmp_path / "fresh").mkdir()
    (fresh / "audit.yaml").write_text(printed)
    monkeypatch.chdir(fresh)
    assert tts_audit.run("audit.yaml").scores == results.scores


@pytest.mark.slow
def test_report_has_no_home_directory_or_personal_column(
    run_audit, echo_backend, write_clips, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    columns = {
        "sex": get_sex,
        "contact": lambda speaker, _: f"person{speaker // 2}@example.org",
        "nickname": lambda speaker, _: f"Nick{speaker}",
        "badge": lambda speaker, _: f"Badge{speaker}",
    }
    data = {}
    for group, clip_indices in {"members": range(4), "nonmembers": range(4, 8)}.items():
        path = data[group] = Path(write_clips(group, range(6), clip_indices, **columns)[0])
        text = path.read_text().replace(f"{group}-", f"{tmp_path}/{group}-")
        path.write_text(text.replace(",id,", ",text_id,"))
    page = run_audit(target=echo_backend(), data=data)[0].report.read_text()
    assert "female" in page
    assert "members-0-0" in page
    assert [
        secret for secret in (str(tmp_path), "@example", "Nick", "Badge") if secret in page
    ] == []


@pytest.mark.parametrize("leaks", [True, False])
@pytest.mark.slow
def test_slice_stands_out_only_if_it_leaks(run_audit, echo_backend, write_clips, leaks):
    members, texts = write_clips("in", range(12), range(5), sex=get_sex)
    data = {
        "members": members,
        "nonmembers": write_clips("out", range(12), range(5, 10), sex=get_sex)[0],
    }
    female_texts = tuple(text for n, text in enumerate(texts) if n // 5 % 2 == 0)
    results, _ = run_audit(
        target=echo_backend(memorized_texts=female_texts * leaks), data=data, controls=False
    )
    actual = [s["value"] for s in results["results"][0]["slices"] if s["stands_out"]]
    assert ("female" in actual, "male" in actual, bool(actual)) == (leaks, False, leaks)
