"""Measures the size, render time and Chromium load time of a report with 100,000 scores.

The baseline is a page that lists every score in one plain table. Needs `playwright`, and Chromium
on PATH. The scores are random, set in the results of a small real audit.
"""

import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import tts_audit
from tts_audit.results.files import format_scores
from tts_audit_report.html import render_report

SCORE_COUNT = 100_000
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def inflate(directory: Path, attack_count: int) -> None:
    """Rewrite the run in `directory` as `attack_count` results, with `SCORE_COUNT` rows in all."""
    results = json.loads((directory / "results.json").read_bytes())
    first, rng = results["results"][0], np.random.default_rng(0)
    results["results"] = [
        first | {"attack": f"quick[repeats={count}]", "sweep": {"repeats": count}}
        for count in range(1, attack_count + 1)
    ]
    results["provenance"]["config"]["attacks"] *= attack_count
    scores = (
        {key: result[key] for key in ("attack", "defense", "level")}
        | {"id": f"chapter-{row:06}-take", "speaker": f"voice{row // 3}", "member": row % 2}
        | {"score": noise + row % 2, "p_value": 0.5, "flagged": 0, "finding": ""}
        for result in results["results"]
        for row, noise in enumerate(rng.normal(size=SCORE_COUNT // attack_count).tolist())
    )
    (directory / "results.json").write_text(json.dumps(results))
    (directory / "scores.csv").write_text(format_scores(scores), newline="")


def measure_load_time(path: Path, run_count: int) -> float:
    """Return the median seconds from requesting `path` to the first frame after it loads."""
    from playwright.sync_api import sync_playwright

    seconds = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        )
        for _ in range(run_count):
            page, start = browser.new_page(), time.perf_counter()
            page.goto(path.as_uri(), timeout=0)
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            seconds.append(time.perf_counter() - start)
            page.close()
    return statistics.median(seconds)


def main(directory: Path) -> None:
    tts_audit.run(
        {
            "output": directory,
            "base": "mini",
            "data": {"corpus": {"format": "generated", "speakers": 24, "sentences": 8}},
            "finetune": {"epochs": 2},
            "attacks": [{"name": "quick", "extractor": "mel", "scorer": "mean", "repeats": 2}],
        }
    )
    report, table, load_times = directory / "report.html", directory / "table.html", []
    for attack_count in (1, 50):
        inflate(directory, attack_count)
        start = time.perf_counter()
        report.write_text(render_report(directory), encoding="utf-8")
        render_seconds = time.perf_counter() - start
        load_times.append(measure_load_time(report, 5))
        print(
            f"{SCORE_COUNT:,} scores in {attack_count} results: "
            f"{report.stat().st_size / 1e6:.2f} MB, "
            f"rendered in {render_seconds:.2f} s, opened in {load_times[-1]:.2f} s"
        )
    lines = (directory / "scores.csv").read_text().replace(",", "<td>").splitlines()
    table.write_text("<!doctype html><table>" + "".join(f"<tr><td>{line}" for line in lines))
    baseline_seconds = measure_load_time(table, 1)
    ratio = baseline_seconds / max(load_times)
    print(f"A plain table of them opens in {baseline_seconds:.1f} s, {ratio:.0f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory) / "run")
