"""The plugin guide's code works as printed."""

import re
import shlex
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType

import pytest
from click.testing import CliRunner

import tts_audit
from tts_audit import KINDS, get_registry
from tts_audit.api import discovery, registry
from tts_audit_scaffold.commands import new_plugin

PAGE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text("utf-8")


def find_code_blocks(language):
    return re.findall(f"(?s)```{language}\n(.*?)```", PAGE)


@pytest.fixture
def guide(tmp_path, monkeypatch, write_clips):
    """Run the guide's snippets as one module, and install that as a plugin."""
    monkeypatch.chdir(tmp_path)
    write_clips("members", range(3), range(4))
    write_clips("nonmembers", range(3, 6), range(4))
    script, module = tmp_path / "snippets.py", ModuleType("snippets")
    script.write_text("\n\n".join(find_code_blocks("python")))
    module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, "snippets", module)
    exec(compile(script.read_text(), script, "exec"), vars(module))

    entry_points = [*discovery.list_entry_points(), EntryPoint("guide", "snippets", "tts_audit")]
    caches = get_registry, discovery.load_plugin_commands
    for importer in (discovery, registry):
        monkeypatch.setattr(importer, "list_entry_points", lambda: entry_points)
    for function in caches:
        function.cache_clear()
    yield module
    for function in caches:
        function.cache_clear()


def test_guide_adds_backend_check_report_and_command(guide, run_command, monkeypatch):
    assert get_registry().load_errors == []
    assert guide.results["results"][0]["chain"]["scorer"] == {"name": "median"}
    assert len({row["score"] for row in guide.results.scores}) > 12

    config = {
        "output": "out",
        "target": "my-voice",
        "data": {"members": "members.csv", "nonmembers": "nonmembers.csv"},
        "attacks": [{"extractor": "mel", "scorer": "mean", "repeats": 1}],
    }
    audit = tts_audit.run(config)
    assert "short_clips" in audit["results"][0]["issues"]
    expected_report = f"# {audit['summary']['headline']}\n- mean: inconclusive"
    assert Path("out/report.md").read_text() == expected_report
    Path("out/report.md").unlink()
    assert run_command("report", "out").exit_code == 0
    assert Path("out/report.md").read_text() == expected_report

    first = run_command("durations", "my-voice", "members.csv")
    record = tts_audit.create("corpus", "members.csv").read().records[0]
    assert f"{record.id}: {[round(record.audio().seconds, 2)] * 2}" in first.stdout
    monkeypatch.delattr(guide.Model, "speak")  # A second run must come from the store.
    assert run_command("durations", "my-voice", "members.csv").stdout == first.stdout


def test_guide_commands_match_new_plugin_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, *rest = find_code_blocks("sh")[0].splitlines()
    assert " && ".join(rest) in CliRunner().invoke(new_plugin, shlex.split(first)[2:]).output
    assert Path(re.search(r"open `(.*?)`", PAGE)[1]).is_file()


def test_guide_lists_every_kind_with_its_hook():
    assert all(f"| {kind} | `{hook}` |" in PAGE for kind, (_, hook) in KINDS.items())
