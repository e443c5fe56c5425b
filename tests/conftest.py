import csv
from collections.abc import Sequence
from typing import Annotated, ClassVar
from unittest import mock

import jinja2
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from scipy.signal import lfilter

import tts_audit
from tts_audit import Audio, Backend, Failure, Operational, Synthesizer
from tts_audit.cli import main
from tts_audit_mini import corpus as generated_corpus

SAMPLE_RATE = 8000


def make_test_audio(speaker, clip_index, seconds=0.6):
    """Return noise with a spectral tilt for `speaker` and an envelope for `clip_index`."""
    speaker_rng = np.random.default_rng(speaker)
    rng = np.random.default_rng([speaker, clip_index])
    sample_count = int(SAMPLE_RATE * seconds * rng.uniform(0.9, 1.1))
    envelope = np.interp(np.linspace(0, 9, sample_count), np.arange(10), rng.uniform(0.1, 1, 10))
    filtered = lfilter([1], [1, speaker_rng.uniform(-0.5, 0.5)], rng.normal(size=sample_count))
    return Audio((0.1 * filtered * envelope).astype(np.float32), SAMPLE_RATE)


class NoisyEchoBackend(Backend, Synthesizer):
    """Returns the reference clip plus noise, which is weaker for the `memorized_texts`."""

    name = "parrot"
    requests: ClassVar[list] = []

    memorized_texts: tuple[str, ...] = ()
    fails_on: tuple[str, ...] = ()
    crashes_on: Annotated[tuple[str, ...], Operational] = ()
    fits: Annotated[int, Operational] = 1000

    def load(self):
        return self

    def speak(self, prompt, seeds: Sequence[int]):
        if len(seeds) > self.fits:
            raise MemoryError
        if prompt.text in self.crashes_on:
            raise RuntimeError(f"can't say {prompt.text!r}")
        self.requests.extend((prompt.text, seed) for seed in seeds)
        if prompt.text in self.fails_on:
            return [Failure("cut off") for _ in seeds]
        samples = prompt.reference.samples
        level = samples.std() * (0.05 if prompt.text in self.memorized_texts else 0.7)
        noises = (np.random.default_rng(seed).normal(0, level, len(samples)) for seed in seeds)
        return [Audio((samples + n).astype(np.float32), prompt.reference.rate) for n in noises]


@pytest.fixture(scope="session", autouse=True)
def cache_compiled_templates():
    """Compile each report template once, since that takes half the time of a small audit."""
    compile_template, code_by_source = jinja2.Environment.compile, {}

    def compile_once(environment, source, name=None, *arguments, **options):
        if name is None or not isinstance(source, str):
            return compile_template(environment, source, name, *arguments, **options)
        if (key := (name, source)) not in code_by_source:
            code_by_source[key] = compile_template(environment, source, name, *arguments, **options)
        return code_by_source[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jinja2.Environment, "compile", compile_once)
        yield


@pytest.fixture
def echo_backend():
    NoisyEchoBackend.requests.clear()
    return NoisyEchoBackend


@pytest.fixture
def write_clips(tmp_path):
    """Return a function that writes clips and their manifest, and returns its path and texts."""

    def write(
        name, speakers, clip_indices, *, named=True, seconds=0.6, alter=lambda x: x, **columns
    ):
        rows = []
        for speaker in speakers:
            for clip_index in clip_indices:
                path = tmp_path / f"{name}-{speaker}-{clip_index}.wav"
                path.write_bytes(alter(make_test_audio(speaker, clip_index, seconds)).wav())
                row = {"audio": path.name, "text": f"secret{speaker}x{clip_index} words"}
                row |= {"id": f"{speaker}-{clip_index}", "speaker": f"s{speaker}" if named else ""}
                rows.append(
                    row | {key: value(speaker, clip_index) for key, value in columns.items()}
                )
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return str(tmp_path / f"{name}.csv"), tuple(row["text"] for row in rows)

    return write


@pytest.fixture
def run_audit(tmp_path):
    """Return a function that runs a config, and returns the results and the rows of scores.csv."""

    def run(**config):
        attack = {"name": "quick", "extractor": "mel", "scorer": "mean", "repeats": 2}
        config = {"output": tmp_path / "out", "attacks": [attack], **config}
        results = tts_audit.run(config)
        with (config["output"] / "scores.csv").open(newline="") as file:
            return results, list(csv.DictReader(file))

    return run


@pytest.fixture
def without_default_attacks(monkeypatch):
    """Make a gate run only the listed attacks. Those that it adds take most of an audit's time."""
    monkeypatch.setattr("tts_audit.pipeline.plan.attacks._iter_default_attacks", lambda _: ())


@pytest.fixture(scope="session")
def patch_sentence_length():
    """Return a function whose context makes the `generated` corpus use three words, not six.

    The time of training, synthesis and alignment is at least proportional to a clip's duration.
    """
    return lambda: mock.patch.object(generated_corpus, "SLOTS", generated_corpus.SLOTS[1:4])


@pytest.fixture
def short_sentences(patch_sentence_length):
    with patch_sentence_length():
        yield


@pytest.fixture(scope="session")
def write_cohort_manifests():
    """Return a function that writes an experiment's audited clips, and returns them as `data`."""

    def write(config, directory):
        rows = tts_audit.check(config, progress=False).cohorts.audited.records
        data = {group: directory / f"{group}.csv" for group in ("members", "nonmembers")}
        lines = {group: ["audio,text,speaker"] for group in data}
        for index, row in enumerate(rows):
            record, group = row.clips[0].record, "members" if row.member else "nonmembers"
            (directory / f"{index}.wav").write_bytes(record.audio().wav())
            lines[group].append(f'{index}.wav,"{record.text}",{record.speaker}')
        for group, path in data.items():
            path.write_text("\n".join(lines[group]))
        return data

    return write


@pytest.fixture
def experiment(short_sentences):
    return {
        "base": {"name": "mini"},
        "data": {"corpus": {"format": "generated", "speakers": 8, "sentences": 6}},
        "finetune": {"epochs": 2},
    }


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that writes `config` to audit.yaml in `tmp_path` and runs the CLI there."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, config=None):
        if config is not None:
            text = config if isinstance(config, str) else yaml.safe_dump(config)
            (tmp_path / "audit.yaml").write_text(text)
        return CliRunner().invoke(main, arguments)

    return call
