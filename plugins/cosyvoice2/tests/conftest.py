"""A tiny CosyVoice2 in the released layout, built from upstream's own classes."""

import csv

import numpy as np
import pytest

from tts_audit import Audio, InputError, create


@pytest.fixture(scope="session")
def source():
    plugin = pytest.importorskip("tts_audit_cosyvoice2.source")
    try:
        return plugin.CosyVoiceSource.locate()
    except InputError:
        pytest.skip(
            "needs CosyVoice's code: set COSYVOICE_SOURCE to a clone, or run `pip install "
            "--no-deps --require-hashes -r plugins/cosyvoice2/requirements-test.txt`"
        )


@pytest.fixture(scope="session")
def model_directory(source, tmp_path_factory):
    pytest.importorskip("onnx", reason="needs `pip install './plugins/cosyvoice2[test]'`")
    from tts_audit_cosyvoice2.testing.random_model import TINY_DIMENSIONS, write_model

    directory = tmp_path_factory.mktemp("cosyvoice2")
    write_model(directory, TINY_DIMENSIONS, stop_token_bias=1.5)
    return directory


@pytest.fixture(scope="session")
def backend_spec(model_directory):
    return {"name": "cosyvoice2", "model": str(model_directory)}


@pytest.fixture(scope="session")
def synthesizer(backend_spec):
    return create("backend", backend_spec).load()


@pytest.fixture(scope="session")
def upstream(model_directory):
    from tts_audit_cosyvoice2.testing.upstream import UpstreamModel

    return UpstreamModel(model_directory)


@pytest.fixture
def create_modified_backend(model_directory, tmp_path):
    """Return a factory of backends on a copy of the model.

    `changes` maps a filename to a function that edits its text, or to None to omit the file.
    """

    def create_backend(changes):
        directory = tmp_path / f"model{len(list(tmp_path.iterdir()))}"
        for file in model_directory.rglob("*.*"):
            name = file.relative_to(model_directory).as_posix()
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            if name not in changes:
                (directory / name).hardlink_to(file)
            elif changes[name]:
                (directory / name).write_text(changes[name](file.read_text()))
        return create("backend", {"name": "cosyvoice2", "model": str(directory)})

    return create_backend


@pytest.fixture(scope="session")
def make_clip():
    """Return a factory of harmonic clips with random pitch and amplitude contours."""

    def build_clip(seconds, rate=16000, pitch=140):
        time = np.arange(round(seconds * rate)) / rate
        rng = np.random.default_rng(pitch)
        pitch_contour, envelope = (
            np.interp(time, np.linspace(0, seconds, 20), y) for y in rng.random((2, 20))
        )
        phase = 2 * np.pi * np.cumsum(pitch * (1 + pitch_contour)) / rate
        tone = sum(np.sin(k * phase) / k for k in range(1, 9)) * envelope**2
        return Audio((0.2 * tone + rng.normal(0, 0.003, len(time))).astype(np.float32), rate)

    return build_clip


@pytest.fixture(scope="session")
def corpus(make_clip, tmp_path_factory):
    """Eight speakers with four clips each. A text token is one byte, so the texts are short."""
    directory = tmp_path_factory.mktemp("corpus")
    with (directory / "corpus.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "text", "speaker"])
        for speaker, name in enumerate(["Al", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]):
            for clip, verb in enumerate(["ran", "sat", "won", "hid"]):
                audio = make_clip(1.05 + 0.05 * clip, pitch=100 + 30 * speaker + clip)
                (directory / f"{name}-{verb}.wav").write_bytes(audio.wav())
                writer.writerow([f"{name}-{verb}.wav", f"{name} {verb}.", name])
    return directory / "corpus.csv"
