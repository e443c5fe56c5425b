"""The report in a real browser, for each of the three users."""

import csv
import json
import os
import re
import shutil

import pytest

from tts_audit.results.files import format_scores, read_results
from tts_audit_report.commands import compare
from tts_audit_report.html import render_report

pytestmark = pytest.mark.slow

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
NO_COLUMN_HIDDEN = (
    "() => [...document.querySelectorAll('.scroll')].every(t => t.scrollWidth <= t.clientWidth)"
)
MARKUP = "</td></script><img src=x onerror=\"document.title='ran'\">&amp;{{7*7}}`b`"


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        reason = "Chromium is not on PATH; install it to test the report in a browser"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture
def open_page(browser):
    """Yield a function that opens a file. A console message or a request fails the test."""
    page, opened, errors = browser.new_page(viewport=DESKTOP), [], []

    def on_request(request):
        if request.url not in opened and not request.url.startswith("data:"):
            errors.append(request.url)

    def open_file(path):
        opened.append(path.as_uri())
        page.goto(opened[-1])
        return page

    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", on_request)
    yield open_file
    page.close()
    assert errors == []


@pytest.fixture
def get_report(run_audit, experiment, echo_backend, write_clips, tmp_path, tmp_path_factory):
    """Return a function that returns a copy of the report of a user's cached audit."""
    cache_directory = tmp_path_factory.getbasetemp() / "reports"

    def run(user):
        if (cache_directory / user).exists():
            return shutil.copytree(cache_directory / user, tmp_path / "out") / "report.html"
        if user == "researcher":
            run_audit(**experiment | {"finetune": {"epochs": [1, 2]}}, controls=False)
        else:
            manifest, texts = write_clips("in", range(4), range(3))
            nonmembers, _ = write_clips("rest", range(4), range(4, 7))
            data = {
                "members" if user == "owner" else "suspects": manifest,
                "nonmembers": nonmembers,
            }
            extra = {"gate": {}, "report": {"recordings": 1}} if user == "owner" else {}
            run_audit(
                target=echo_backend(memorized_texts=texts), base=echo_backend(), data=data, **extra
            )
        shutil.copytree(
            tmp_path / "out", cache_directory / user, ignore=shutil.ignore_patterns("store")
        )
        return tmp_path / "out/report.html"

    return run


def has_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.mark.parametrize("user", ["researcher", "owner", "claimant"])
def test_layout_fits_desktop_phone_and_paper(open_page, get_report, user):
    page = open_page(get_report(user))
    summary_box = page.locator("#answer").bounding_box()
    assert summary_box["y"] + summary_box["height"] <= DESKTOP["height"]
    assert ("demonstration model" in page.inner_text("#answer")) == (user == "researcher")
    assert page.locator(".chart > svg").first.bounding_box()["height"] > 200
    if user == "owner":
        assert page.locator("audio").count() == 3
        for player in page.locator("audio").all():
            assert player.evaluate("audio => audio.play().then(() => audio.duration)") > 0.4
    for width in (768, PHONE["width"]):
        page.set_viewport_size(PHONE | {"width": width})
        page.wait_for_function(NO_COLUMN_HIDDEN)
    assert page.locator(".warnings li").first.bounding_box()["y"] < PHONE["height"] / 2
    assert not has_overflow(page)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 673, "height": 1000})  # A4 within its margins.
    assert not has_overflow(page)
    assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 10


def test_tables_sort_and_escape_user_text(open_page, get_report):
    report = get_report("claimant")
    results, scores = read_results(report.parent)
    for index, row in enumerate(scores):
        row |= {"attack": MARKUP, "id": f"{index}{MARKUP}", "speaker": MARKUP + row["speaker"]}
        row["score"] = (index * 7 % len(scores) - 9) * 0.9
    results["results"][0]["attack"] = results["summary"]["headline"] = MARKUP
    results["notes"] = results["summary"]["warnings"] = [MARKUP]
    results["provenance"]["config"]["output"] = MARKUP
    (report.parent / "results.json").write_text(json.dumps(results))
    (report.parent / "scores.csv").write_text(format_scores(scores), newline="")
    report.write_text(render_report(report.parent), encoding="utf-8")
    page = open_page(report)
    assert page.locator("img").count() == 0
    assert page.inner_text("h1") == MARKUP

    table = page.locator("#exposure .table").last
    ids = table.locator("tbody tr:visible td:first-child")
    suspects = [row for row in scores if row["member"] is None]
    ascending_ids = [row["id"] for row in sorted(suspects, key=lambda row: row["score"])]
    assert ids.all_text_contents() == ascending_ids[::-1][:10]
    table.get_by_label("Show 12 rows").check()
    for expected, order in ((ascending_ids[::-1], "descending"), (ascending_ids, "ascending")):
        table.get_by_role("button", name="Score").click()
        assert ids.all_text_contents() == expected
        assert table.locator(f"th[aria-sort={order}]").text_content() == "Score"
    with page.expect_download() as download:
        table.locator(".download").click()
    lines = download.value.path().read_text("utf-8-sig").splitlines()
    assert [row["Recording"] for row in csv.DictReader(lines)] == ascending_ids
    table.get_by_role("button", name="Recording").click()
    assert ids.all_text_contents() == [row["id"] for row in suspects]


def test_content_security_policy_blocks_foreign_script(browser, get_report):
    report = get_report("claimant")
    report.write_text(report.read_text() + "<script>document.title = 'ran'</script>")
    page = browser.new_page()
    page.goto(report.as_uri())
    assert page.title().startswith("Privacy audit")


def test_comparison_page_opens(open_page, get_report, tmp_path):
    directory, path = str(get_report("owner").parent), tmp_path / "both.html"
    compare([directory, directory, "--html", str(path)], standalone_mode=False)
    page = open_page(path)
    assert "can't tell" in page.inner_text("h1")
    page.set_viewport_size(PHONE)
    assert not has_overflow(page)
