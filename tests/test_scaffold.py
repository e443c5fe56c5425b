"""`tts-audit new-plugin`, and the packages that it writes."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner
from hatchling.builders.wheel import WheelBuilder

from tts_audit import InputError
from tts_audit.api.kinds import KINDS
from tts_audit_scaffold.commands import new_plugin
from tts_audit_scaffold.package import write_plugin

AUDIT_SCRIPT = """
import json, sys, pytest, tts_audit
assert not tts_audit.get_registry().load_errors and "torch" not in sys.modules
assert pytest.main(["-q", "-p", "no:cacheprovider", "--import-mode=importlib", *sys.argv[2:]]) == 0
tts_audit.run(json.loads(sys.argv[1]))
"""


@pytest.mark.slow
def test_every_kind_installs_passes_contract_and_runs_in_audit(tmp_path, write_clips):
    directories = [write_plugin(f"my-{kind}", kind, tmp_path) for kind in KINDS]
    wheels = [
        next(WheelBuilder(str(f)).build(directory=str(tmp_path / "dist"))) for f in directories
    ]
    install = ["-m", "pip", "install", "-q", "--no-deps", "--no-index", "--target", "site", *wheels]
    subprocess.run([sys.executable, *install], cwd=tmp_path, check=True)

    chain = {kind: f"my-{kind}" for kind in ("query", "extractor", "aligner", "scorer")}
    cut = {"name": "cut", "query": {"name": "continuation", "segmenter": "my-segmenter"}}
    config = {
        "output": "out",
        "target": {"name": "my-backend"},
        "data": {
            "members": write_clips("members", range(3), range(4))[0],
            "nonmembers": write_clips("others", range(3, 6), range(4))[0],
        },
        "attacks": [{**chain, "repeats": 2}, {**chain, **cut, "repeats": 1}],
        "defenses": ["my-defense"],
        "quality": {"clips": 2, "transcriber": "my-transcriber"},
    }
    search_path = [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]
    process = subprocess.run(
        [sys.executable, "-c", AUDIT_SCRIPT, json.dumps(config), *directories],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, search_path))},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0 and f"{len(KINDS)} passed" in process.stdout, (
        process.stdout + process.stderr
    )
    results = json.loads((tmp_path / "out" / "results.json").read_text())["results"]
    assert {(result["attack"], result["defense"]) for result in results} == {
        (attack, defense) for attack in ("my-scorer", "cut") for defense in ("none", "my-defense")
    }


def test_default_is_short_backend_and_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "pip install -e './my_voice[test]'" in CliRunner().invoke(new_plugin, "my_voice").output
    code = tmp_path / "my_voice" / "tts_audit_my_voice" / "__init__.py"
    assert "class MyVoiceBackend(Backend)" in code.read_text()
    assert len([line for line in code.read_text().splitlines() if line]) <= 30
    code.write_text("mine")
    assert CliRunner().invoke(new_plugin, "my_voice").exception.code == "output_exists"
    assert code.read_text() == "mine"


@pytest.mark.parametrize("name", ["no", "null", "class"])
def test_keyword_is_valid_plugin_name(tmp_path, name):
    directory = write_plugin(name, "executor", tmp_path)
    compile((directory / f"tts_audit_{name}" / "__init__.py").read_text(), name, "exec")
    snippet = re.search("(?s)```yaml(.*)```", (directory / "README.md").read_text())[1]
    assert yaml.safe_load(snippet) == {"executor": name}


INVALID_NAMES = ["", "../up", "My TTS", "2x", "a--b", "é", "a\n", "a" * 300]


@pytest.mark.parametrize(
    ("name", "kind", "code", "detail"),
    [
        *((name, "backend", "invalid_plugin_name", None) for name in INVALID_NAMES),
        ("mini", "backend", "plugin_name_taken", "backend of tts-audit"),
        ("early_stopping", "defense", "plugin_name_taken", "defense"),
        ("xtts", "backend", "plugin_name_taken", "xtts"),
        ("standard", "backend", "plugin_name_taken", "installed plugin"),
        ("fine", "scorers", "unknown_kind", "'scorer'"),
    ],
)
def test_invalid_or_taken_name_writes_nothing(tmp_path, name, kind, code, detail):
    with pytest.raises(InputError, match=detail) as error:
        write_plugin(name, kind, tmp_path)
    assert error.value.code == code
    assert not list(tmp_path.iterdir())
