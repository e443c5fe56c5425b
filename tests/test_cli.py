"""The commands of the command line interface."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

QUICK_ATTACKS = [{"extractor": "mel", "scorer": "mean", "repeats": 1}]


def list_imported_modules(*arguments):
    script = (
        "import sys\nfrom tts_audit.cli import main\n"
        f"main({list(arguments)}, standalone_mode=False)\nprint(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(process.stdout.splitlines()[-1].split())


def test_help_and_plugins_import_no_heavy_library():
    assert not list_imported_modules("--help") & {"numpy", "pydantic", "torch"}
    heavy_modules = {
        "torch",
        "transformers",
        "f5_tts",
        "TTS",
        "cosyvoice",
        "ray",
        "opacus",
        "numba",
    }
    assert not list_imported_modules("plugins") & heavy_modules


def test_init_writes_example_and_never_overwrites(run_command):
    assert run_command("init").exit_code == 0
    assert (
        Path("audit.yaml").read_text()
        == (Path(__file__).parents[1] / "audit.yaml.example").read_text()
    )
    assert run_command("init", "paper", config="mine").exit_code == 2
    assert Path("audit.yaml").read_text() == "mine"


def test_plugins_lists_each_kind(run_command):
    listing = json.loads(run_command("plugins", "--json").stdout)
    assert {"dtw", "shift", "stretch", "pad"} == set(listing["aligner"])
    assert listing["extractor"]["wavlm"]["options"]["model"]["default"] == "microsoft/wavlm-large"


def test_check_predicts_generation_count_of_run(run_command, experiment):
    check_result = run_command(
        "check", "audit.yaml", config=experiment | {"attacks": QUICK_ATTACKS, "output": "out"}
    )
    assert "Generations: 24 (victim 12, base 12)" in check_result.stdout
    assert not Path("out").exists()
    run_result = run_command("run", "audit.yaml")
    assert (run_result.exit_code, "demonstration model" in run_result.stdout) == (0, True)
    assert len(list(Path("out/store/generations").glob("*/*"))) == 24
    report = Path("out/report.html").read_text()
    Path("out/report.html").unlink()
    assert run_command("report", "out").exit_code == 0
    assert Path("out/report.html").read_text() == report


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_inconclusive_gate_exits_with_status_4(run_command, experiment):
    config = experiment | {"attacks": QUICK_ATTACKS, "gate": {"max_tpr": 0.05}}
    assert run_command("run", config=config).exit_code == 4


@pytest.mark.parametrize(
    "arguments", [("run", "none.yaml"), ("report", "."), ("clean", "."), ("corpus", "none")]
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(run_command, arguments):
    result = run_command(*arguments)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)


def test_failed_download_stops_run_before_training(run_command, experiment, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    attacks = [{"extractor": {"name": "wavlm", "model": "nobody/nothing"}}]
    result = run_command("run", config=experiment | {"attacks": attacks, "output": "out"})
    assert result.exit_code == 1
    assert "Can't download the model 'nobody/nothing'" in result.stderr
    assert not Path("out/store/models").exists()


def test_corpus_escapes_markup_and_control_characters(run_command, write_clips):
    path, _ = write_clips("clips", [0], [0], id=lambda *_: "[red]007\x1b[2J")
    (record,) = json.loads(run_command("corpus", path, "--json").stdout)
    assert record == {
        "id": "[red]007\x1b[2J",
        "speaker": "s0",
        "text": "secret0x0 words",
        "language": "en",
        "seconds": pytest.approx(0.6, abs=0.07),
    }
    output = run_command("corpus", path).stdout
    assert "[red]007" in output
    assert "\x1b" not in output
