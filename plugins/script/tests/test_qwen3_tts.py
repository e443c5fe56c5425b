"""The Qwen3-TTS example, in an environment with its own pins, on small random weights."""

import csv
import json
import pickle
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tts_audit
from tts_audit.cli import main

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples/qwen3_tts"
# There are too few non-members to measure an FPR of 1%.
GATE_OVERRIDES = "--set=gate.at_fpr=0.1", "--set=gate.max_tpr=0.2"
RECORD_VERSION = """
import pathlib, transformers
pathlib.Path("worker-version").write_text(transformers.__version__)
"""


def create_environment(directory):
    """Install the example's pins in `directory`. Other packages come from the test's own."""
    venv.create(directory, symlinks=True)
    install = [sys.executable, "-m", "pip", "--python", directory, "install", "--no-compile"]
    subprocess.run([*install, "--no-deps", "-qr", EXAMPLE / "requirements.txt"], check=True)
    [packages] = directory.glob("lib/*/site-packages")
    (packages / "host.pth").write_text("\n".join(site.getsitepackages()))


@pytest.fixture(scope="module")
def project(tmp_path_factory, random_tone_corpus):
    """Return a copy of the example, with its environment, lists, base and two fine-tunes."""
    directory = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("qwen3_tts"), dirs_exist_ok=True)
    create_environment(directory / ".venv")
    rows = [
        {"audio": str(random_tone_corpus.parent / row["audio"]), "text": row["text"]}
        for row in csv.DictReader(random_tone_corpus.read_text().splitlines())
    ]
    shutil.copy(rows.pop()["audio"], directory / "reference.wav")
    for name, group in {"train_raw": rows[:32], "held-out": rows[32:]}.items():
        lines = [json.dumps(row | {"ref_audio": "reference.wav"}) for row in group]
        (directory / f"{name}.jsonl").write_text("\n".join(lines))
    fixture_script = Path(__file__).with_name("qwen3_tts_fixture.py")
    subprocess.run([directory / ".venv/bin/python", fixture_script], cwd=directory, check=True)
    return directory


@pytest.fixture(scope="module")
def values(project):
    return pickle.loads((project / "values.pickle").read_bytes())


@pytest.mark.parametrize("trainer", ["official", "corrected"])
def test_member_loss_equals_training_loss(values, trainer):
    parts = values[trainer]["actual"]
    actual = [parts["talker"].mean(), parts["sub_talker"].mean()]
    assert actual == pytest.approx(values[trainer]["expected"], rel=1e-4)


def test_batched_losses_equal_single_losses(values):
    assert [len(parts["sub_talker"]) for parts in values["batched"]] == [14, 4, 8]
    for batched, single in zip(values["batched"], values["single"], strict=True):
        for name in ("talker", "sub_talker"):
            np.testing.assert_allclose(batched[name], single[name], atol=1e-4)


@pytest.mark.parametrize("model", ["base", "official", "corrected"])
def test_synthesize_returns_audio(values, model):
    samples, sampling_rate = values[model]["speech"]
    assert (samples.ndim, sampling_rate) == (1, 24_000)
    assert samples.std() > 0


@pytest.mark.parametrize("trainer", ["official", "corrected"])
def test_finetune_leaks_when_calibrated_on_the_base(values, trainer):
    result = tts_audit.evaluate_losses(
        values[trainer]["members"],
        values[trainer]["nonmembers"],
        member_base_losses=values["base"]["members"],
        nonmember_base_losses=values["base"]["nonmembers"],
    )
    assert (result["verdict"], result["method"]) == ("leak", "losses calibrated on the base model")
    assert result["auc"] > 0.95


def test_official_finetune_fails_the_gate(project, monkeypatch):
    loss_source, _ = (EXAMPLE / "model.py").read_text().split("def synthesize")
    (project / "model.py").write_text(loss_source + RECORD_VERSION)
    monkeypatch.chdir(project)
    # The base's losses are tested above. Its workers would triple the time.
    overrides = ["--set=base=null", "--set=target.checkpoint=output/checkpoint-epoch-0"]
    result = CliRunner().invoke(main, ["run", "--json", *overrides, *GATE_OVERRIDES])

    assert result.exit_code == 3, result.stderr
    [entry] = json.loads(result.stdout)["results"]
    assert entry["verdict"] == "leak"
    assert entry["auc"] > 0.95
    assert (project / "worker-version").read_text() == "4.57.3"
