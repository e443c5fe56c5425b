import csv
import json
import textwrap

import numpy as np
import pytest

import tts_audit
from tts_audit import Audio

# A clip is a tone whose frequency its text names. The loss is the error of that frequency, plus
# a difficulty that all models share, minus a bonus for the texts in the checkpoint.
LOAD_MODEL = """
import json, zlib
from pathlib import Path
import numpy as np

def load_model(checkpoint):
    if checkpoint and Path(checkpoint).is_dir():
        checkpoint = Path(checkpoint, "weights.bin")
    return json.loads(Path(checkpoint).read_text()) if checkpoint else {"texts": [], "seed": 0}
"""
COMPUTE_LOSS = """
def compute_loss(model, text, samples, sampling_rate, seed):
    frequency = np.abs(np.fft.rfft(samples)).argmax() * sampling_rate / len(samples)
    key = zlib.crc32(text.encode())
    difficulty = np.random.default_rng(key).uniform(1, 1.2)
    noise = np.random.default_rng([key, model["seed"]]).normal(0, 0.03)
    mismatch = abs(frequency - int(text.split()[1])) > 3
    return difficulty + noise + mismatch - 0.5 * (text in model["texts"])
"""
SYNTHESIZE = """
def synthesize(model, text, seed):
    tone = np.sin(2 * np.pi * int(text.split()[1]) * np.arange(4000) / 8000)
    return 0.3 * tone + np.random.normal(0, 0.01, 4000), 8000
"""


@pytest.fixture
def sources():
    return {"load_model": LOAD_MODEL, "compute_loss": COMPUTE_LOSS, "synthesize": SYNTHESIZE}


@pytest.fixture
def write_script(tmp_path):
    """Return a function that writes `load_model` and `parts`, and returns the backend's config."""

    def write(*parts, name="model.py", **options):
        (tmp_path / name).write_text(LOAD_MODEL + "".join(map(textwrap.dedent, parts)))
        return {"name": "script", "path": str(tmp_path / name), **options}

    return write


@pytest.fixture
def write_checkpoint(tmp_path):
    def write(name, texts, seed=1):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"texts": texts, "seed": seed}))
        return str(path)

    return write


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Return the manifests of 60 members and 60 non-members of one speaker."""
    directory = tmp_path_factory.mktemp("tones")
    rng = np.random.default_rng(0)
    rows = {"members": [], "nonmembers": []}
    for index, frequency in enumerate(300 + 20 * rng.permutation(120)):
        time = np.arange(rng.integers(6000, 9000)) / 8000
        envelope = np.interp(time, np.linspace(0, time[-1], 12), rng.uniform(0.02, 0.3, 12))
        samples = envelope * (np.sin(2 * np.pi * frequency * time) + rng.normal(0, 0.5, len(time)))
        (directory / f"{index:03}.wav").write_bytes(Audio(samples, 8000).wav())
        rows[list(rows)[index % 2]].append([f"{index:03}.wav", f"confidential {frequency} hertz"])
    for name, lines in rows.items():
        with (directory / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["audio", "text"], *lines])
    return {name: str(directory / f"{name}.csv") for name in rows}


@pytest.fixture(scope="session")
def records(data):
    return {name: tts_audit.create("corpus", path).read().records for name, path in data.items()}


@pytest.fixture
def member_texts(records):
    return [record.text for record in records["members"]]


@pytest.fixture
def run_audit(data, tmp_path):
    def run(**config):
        return tts_audit.run({"output": tmp_path / "out", "data": data, **config}, progress=False)

    return run
