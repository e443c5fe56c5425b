"""An audit that could not have detected a leak is inconclusive, with a validity issue."""

from itertools import islice
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import tts_audit.audit as audit_module
from tts_audit import Audio, Backend, Prompt, Synthesizer, Training, create
from tts_audit.runtime.store import Store
from tts_audit_checks.sensitivity import SensitivityCheck
from tts_audit_checks.sensitivity.text_checks import check_transcripts
from tts_audit_checks.sensitivity.text_conditioning import PairwiseResult
from tts_audit_report.comparison import compare
from tts_audit_report.run import Run

GATE = {"max_tpr": 0.5, "at_fpr": 0.1}


def resynthesize(samples, rng):
    """Return `samples` rebuilt from their STFT magnitudes by Griffin-Lim."""
    stft = {"n_fft": 256, "window": torch.hann_window(256)}
    magnitudes = torch.stft(torch.tensor(samples), **stft, return_complex=True).abs()
    waveform = torch.tensor(rng.normal(size=len(samples))).float()
    for _ in range(8):
        phases = torch.stft(waveform, **stft, return_complex=True).angle()
        waveform = torch.istft(torch.polar(magnitudes, phases), **stft, length=len(samples))
    return waveform.numpy()


class FaultyBackend(Backend, Synthesizer):
    name = "faulty"

    output_kind: str

    def load(self):
        return self

    def speak(self, prompt, seeds):
        reference = prompt.reference.samples
        generators = {
            "noise": lambda rng: rng.normal(0, 0.1, len(reference)),
            "constant": lambda _: np.random.default_rng(0).normal(0, 0.1, 4000),
            "echo": lambda rng: (
                np.pad(reference / 2, 300) + rng.normal(0, 0.002, len(reference) + 600)
            ),
            "vocoded echo": lambda rng: np.pad(resynthesize(reference, rng), 300),
            "reversed": lambda _: reference[::-1],
        }
        waveforms = (generators[self.output_kind](np.random.default_rng(seed)) for seed in seeds)
        return [Audio(samples.astype(np.float32), prompt.reference.rate) for samples in waveforms]


@pytest.fixture
def labeled_data(write_clips):
    members, texts = write_clips("in", range(10), range(10, 15))
    return {
        "members": members,
        "nonmembers": write_clips("out", range(10), range(22, 27))[0],
    }, texts


@pytest.fixture
def medium_data(write_clips):
    members, texts = write_clips("in", range(5), range(10, 15))
    return {"members": members, "nonmembers": write_clips("out", range(5), range(22, 27))[0]}, texts


def get_blocking_issues(results):
    assert (results["summary"]["verdict"], results["gate"]["status"]) == ("inconclusive",) * 2
    return {code for result in results["results"] for code in result["issues"]}


@pytest.mark.parametrize(
    ("output_kind", "code"),
    [
        ("noise", "ignores_text"),
        ("reversed", "ignores_text"),
        ("constant", "constant_output"),
        ("echo", "echoes_reference"),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_backend_that_ignores_text_does_not_pass(run_audit, medium_data, output_kind, code):
    assert code in get_blocking_issues(
        run_audit(target=FaultyBackend(output_kind=output_kind), data=medium_data[0], gate=GATE)[0]
    )


@pytest.mark.slow
def test_random_weights_ignore_text_and_trained_weights_do_not(run_audit, experiment):
    experiment["data"]["corpus"] |= {"speakers": 12}
    results, _ = run_audit(**experiment | {"finetune": {"epochs": [0, 40]}}, controls=False)
    untrained, trained = (result["issues"] for result in results["results"])
    assert "ignores_text" in untrained
    assert trained == []


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_swapped_groups_are_detected_and_not_compared(
    run_audit, echo_backend, medium_data, tmp_path
):
    data, texts = medium_data
    run_audit(
        target=echo_backend(memorized_texts=texts), data=data, gate=GATE, output=tmp_path / "right"
    )
    swapped = {"members": data["nonmembers"], "nonmembers": data["members"]}
    results, _ = run_audit(target=echo_backend(memorized_texts=texts), data=swapped, gate=GATE)
    assert "inverted_scores" in get_blocking_issues(results)
    runs = (Run.read(tmp_path / name) for name in ("right", "out"))
    assert compare(*runs)["verdict"] == "inconclusive"


@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_swapped_models_are_not_reported_as_confound(run_audit, echo_backend, medium_data):
    data, texts = medium_data
    code = get_blocking_issues(
        run_audit(
            target=echo_backend(), base=echo_backend(memorized_texts=texts), data=data, gate=GATE
        )[0]
    )
    assert "swapped_models" in code
    assert "groups_differ" not in code


@pytest.mark.parametrize("options", [{}, {"memorized_texts": ("a text of another corpus",)}])
@pytest.mark.parametrize("role", ["base", "references"])
@pytest.mark.usefixtures("without_default_attacks")
def test_base_or_its_copy_does_not_pass(run_audit, echo_backend, small_data, options, role):
    results, _ = run_audit(
        target=echo_backend(**options), **{role: echo_backend()}, data=small_data, gate=GATE
    )
    assert "same_model" in get_blocking_issues(results)


@pytest.mark.usefixtures("without_default_attacks")
def test_gate_cannot_pass_without_sensitivity_check(
    run_audit, echo_backend, labeled_data, monkeypatch
):
    monkeypatch.setattr(SensitivityCheck, "tests_sensitivity", False)
    results, _ = run_audit(target=echo_backend(), data=labeled_data[0], gate=GATE)
    assert get_blocking_issues(results) == {"no_checks"}


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ("The endpoint ignores the reference. This audit may mean nothing.", ["preflight_failed"]),
        ("The endpoint is nondeterministic.", []),
    ],
    ids=["failure", "remark"],
)
def test_preflight_entry_of_version_0_2_blocks_verdict_if_it_failed(
    run_audit, echo_backend, write_clips, monkeypatch, note, expected
):
    members, texts = write_clips("in", [0], range(12))
    data = {"members": members, "nonmembers": write_clips("out", [0], range(12, 24))[0]}
    get_entry = Store.get

    def get_with_old_preflight(store, kind, key):
        if kind == "preflights":
            store.put(kind, key, {"notes": [note]})
        return get_entry(store, kind, key)

    monkeypatch.setattr(Store, "get", get_with_old_preflight)
    results, _ = run_audit(target=echo_backend(memorized_texts=texts), data=data, controls=False)
    assert results["results"][0]["issues"] == expected
    assert results["summary"]["verdict"] == ("inconclusive" if expected else "leak")


@pytest.mark.slow
def test_headline_agrees_with_passing_gate(run_audit, echo_backend, labeled_data):
    results, _ = run_audit(target=echo_backend(), data=labeled_data[0], gate=GATE)
    assert "inconclusive" in {result["verdict"] for result in results["results"]}
    assert (results["gate"]["status"], results["summary"]["verdict"]) == ("pass", "no leak found")
    assert "over the gate's limit" in results["summary"]["headline"]


@pytest.mark.parametrize("group", ["members", "nonmembers"])
@pytest.mark.slow
@pytest.mark.usefixtures("without_default_attacks")
def test_shifted_transcripts_block_both_verdicts(run_audit, tmp_path, group):
    corpus = {"format": "generated", "speakers": 1, "sentences": 60}
    records, rng = create("corpus", corpus).read().records, np.random.default_rng(0)
    unused = iter(records)
    passages = [list(islice(unused, size)) for size in rng.permutation([1, 2, 3] * 10)]
    audio_by_text = {
        " ".join(r.text for r in p): Audio.join([r.audio() for r in p]) for p in passages
    }

    class LookupBackend(Backend, Synthesizer):
        name = "lookup"
        accepts = property(lambda self: "text")

        def load(self):
            return self

        def speak(self, prompt, seeds):
            return [audio_by_text[prompt.text] for _ in seeds]

    data = {name: tmp_path / f"{name}.csv" for name in ("members", "nonmembers")}
    for start, (name, path) in enumerate(data.items()):
        texts = list(audio_by_text)[start::2]
        rows = ["audio,text"]
        for index, text in enumerate(texts):
            (tmp_path / f"{name}{index}.wav").write_bytes(audio_by_text[text].wav())
            rows.append(f'{name}{index}.wav,"{texts[index - (name == group)]}"')
        path.write_text("\n".join(rows))
    results, _ = run_audit(target=LookupBackend(), data=data, gate=GATE)
    issues = get_blocking_issues(results)
    assert "mismatched_transcripts" in issues
    assert f"generations of the {group} do not" in results["summary"]["warnings"][0]


@pytest.fixture
def find_issues(tmp_path, monkeypatch):
    """Return a function that runs a config up to its checks, and returns `blocks` by code."""

    class ChecksFinished(Exception):
        pass

    run_checks = audit_module.run_checks

    def stop_after_checks(*arguments):
        raise ChecksFinished(run_checks(*arguments))

    def run(**config):
        attack = {"extractor": "mel", "scorer": "mean", "repeats": 1} | config.pop("attack", {})
        with pytest.raises(ChecksFinished) as stop:
            audit_module.run({"output": tmp_path / "out", "attacks": [attack], **config})
        issues = [
            trial_issues
            for results in stop.value.args[0]
            for trial_issues in results.issues.values()
        ]
        return {issue.code: issue.blocks for trial_issues in issues for issue in trial_issues}

    monkeypatch.setattr(audit_module, "run_checks", stop_after_checks)
    return run


@pytest.fixture
def small_data(write_clips):
    return {
        "members": write_clips("in", range(2), range(4))[0],
        "nonmembers": write_clips("out", range(2), range(4, 8))[0],
    }


def read_recordings(data):
    records = [record for path in data.values() for record in create("corpus", path).read().records]
    return {record.text: record.audio() for record in records}


class ReplayBackend(Backend, Synthesizer):
    """Returns the recording of a text: vocoded if it is `memorized`, and otherwise in noise."""

    name = "replayer"
    recordings: ClassVar[dict] = {}

    input_kind: str = "text"
    memorized: tuple[str, ...] | None = None
    accepts = property(lambda self: self.input_kind)

    def load(self):
        return self

    def speak(self, prompt, seeds):
        audio, rng = self.recordings[prompt.text], np.random.default_rng(seeds[0])
        if self.memorized is None or prompt.text in self.memorized:
            return [Audio(resynthesize(audio.samples, rng), audio.rate)] * len(seeds)
        noise = rng.normal(0, audio.samples.std(), len(audio.samples)).astype(np.float32)
        return [Audio(audio.samples + noise, audio.rate)] * len(seeds)


@pytest.mark.parametrize(
    ("input_kind", "query"),
    [("text", "recitation"), ("reference", "other-reference"), ("reference", "recitation")],
)
def test_reproducing_both_groups_blocks_clean_verdict(
    find_issues, small_data, monkeypatch, input_kind, query
):
    monkeypatch.setattr(ReplayBackend, "recordings", read_recordings(small_data))
    issues = find_issues(
        target=ReplayBackend(input_kind=input_kind), data=small_data, attack={"query": query}
    )
    assert issues == {"reproduces_nonmembers": "clean"}


@pytest.mark.parametrize(
    ("clip_index", "expected"), [(0, {}), (4, {"reproduces_nonmembers": "clean"})]
)
def test_one_reproduced_recording_is_an_issue_only_for_nonmembers(
    find_issues, write_clips, monkeypatch, clip_index, expected
):
    data = {
        "members": write_clips("in", range(2), range(4), seconds=3)[0],
        "nonmembers": write_clips("out", range(2), range(4, 8), seconds=3)[0],
    }
    monkeypatch.setattr(ReplayBackend, "recordings", read_recordings(data))
    target = ReplayBackend(memorized=(f"secret0x{clip_index} words",))
    assert find_issues(target=target, data=data) == expected


def test_vocoded_echo_blocks_clean_verdict(find_issues, small_data):
    issues = find_issues(target=FaultyBackend(output_kind="vocoded echo"), data=small_data)
    assert issues == {"echoes_reference": "clean"}


def test_copying_reference_only_for_its_text_is_not_an_echo(find_issues, small_data):
    def speak(text, reference, reference_text, seed):
        rng = np.random.default_rng(seed)
        if text == reference_text:
            return resynthesize(reference.samples, rng), reference.rate
        return rng.normal(0, 0.1, len(reference.samples)), reference.rate

    assert find_issues(target=speak, data=small_data) == {}


def save_mini_checkpoint(directory, records, dtype=torch.float32, steps=0):
    """Save `mini` after `steps` optimizer steps at a very low learning rate."""
    mini = create("backend", "mini")
    trainee = mini.load_for_training()
    recipe = mini.recipe.model_copy(update={"steps": steps, "learning_rate": 1e-5})
    list(Training(trainee, recipe, records).run())
    directory.mkdir()
    state = {name: tensor.to(dtype) for name, tensor in trainee.module.state_dict().items()}
    save_file(state, directory / "mini.safetensors")
    return create("backend", {"name": "mini", "checkpoint": directory})


@pytest.mark.parametrize(
    ("dtype", "steps", "role", "probe"),
    [
        (torch.float16, 0, "base", "similarity"),
        (torch.bfloat16, 0, "references", "loss"),
        (torch.bfloat16, 1, "base", "similarity"),
    ],
)
def test_rounded_weights_are_same_model_unless_trained(
    find_issues, small_data, tmp_path, monkeypatch, dtype, steps, role, probe
):
    # Random weights ignore the text, and that issue would be reported first.
    monkeypatch.setattr(PairwiseResult, "passes", True)
    records = create("corpus", small_data["members"]).read().records
    target = save_mini_checkpoint(tmp_path / "target", records, dtype, steps)
    issues = find_issues(target=target, **{role: "mini"}, data=small_data, attack={"probe": probe})
    assert issues == ({} if steps else {"same_model": "clean"})


def test_rounded_copy_is_detected_by_its_generations(find_issues, echo_backend, small_data):
    def speak(text, reference, seed):
        [audio] = echo_backend().speak(Prompt(text, reference, text), [seed])
        return audio.samples.astype(np.float16).astype(np.float32), audio.rate

    assert find_issues(target=speak, base=echo_backend(), data=small_data) == {
        "same_model": "clean"
    }


@pytest.mark.parametrize(
    ("clip_indices", "expected"),
    [((0,), {}), ((0, 4), {"same_model": "clean"})],
    ids=["one", "both"],
)
def test_changed_generations_count_as_rounding_only_in_both_groups(
    find_issues, echo_backend, small_data, clip_indices, expected
):
    target = echo_backend(
        memorized_texts=tuple(f"secret0x{clip_index} words" for clip_index in clip_indices)
    )
    assert find_issues(target=target, base=echo_backend(), data=small_data) == expected


@pytest.mark.parametrize("suspect_count", [1, 2, 3])
def test_claim_with_few_suspects_has_no_transcript_issue(
    find_issues, echo_backend, write_clips, suspect_count
):
    def transcribe(speaker, clip_index):
        """Return a text whose length follows the duration, except for the suspects."""
        return "a" * (20 - clip_index if clip_index < 3 else 5 * clip_index)

    suspects, texts = write_clips("in", [0], range(suspect_count), text=transcribe)
    rows = []
    for clip_index in range(3, 11):
        path, _ = write_clips(
            f"out{clip_index}", [0], [clip_index], seconds=clip_index / 6, text=transcribe
        )
        rows += Path(path).read_text().splitlines()[1:]
    header = Path(path).read_text().splitlines()[0]
    Path(path).write_text("\n".join([header, *rows]))
    data = {"suspects": suspects, "nonmembers": path}
    assert find_issues(target=echo_backend(memorized_texts=texts), data=data, controls=False) == {}


def test_too_few_texts_blocks_clean_verdict(find_issues, echo_backend, write_clips):
    data = {
        "members": write_clips("in", [0], range(2))[0],
        "nonmembers": write_clips("out", [0], range(2, 4))[0],
    }
    issues = find_issues(target=echo_backend(), data=data, controls=False)
    assert issues == {"too_few_texts": "clean"}


@pytest.mark.parametrize(
    ("group", "result", "expected"),
    [
        ("suspects", (8, 10), ("unverified_transcripts", "clean")),
        ("nonmembers", (8, 10), ("unverified_transcripts", "both")),
        ("suspects", (5, 10), ("mismatched_transcripts", "both")),
    ],
)
def test_transcript_mismatch_requires_significant_evidence(group, result, expected):
    issue = check_transcripts(group, PairwiseResult(*result))
    assert (issue.code, issue.blocks) == expected
