"""The worker process: what it passes, what it accepts, and how its failures are reported."""

import os
import signal
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from tts_audit import Audio, AuditError, LossRequest, Prompt, Record, Request, create
from tts_audit.testing import check_contract

AUDIO = Audio(np.linspace(-0.5, 0.5, 8000, dtype=np.float32), 8000)
TEXT = "confidential 440 hertz"


def compute_loss(spec, text=TEXT, seed=7):
    with closing(create("backend", spec).load_loss_model()) as model:
        return model(Record("id", b"", text, language="de"), AUDIO, seed)


def define_loss(body):
    return f"def compute_loss(model, text, samples, sampling_rate, seed):\n    {body}\n"


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_backend_satisfies_contract(write_script, sources, records):
    spec = write_script(sources["compute_loss"], sources["synthesize"])
    check_contract(create("backend", spec), records["members"][:3])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1.5", {"loss": [1.5]}),
        ("np.float32(1.5)", {"loss": [1.5]}),
        ("np.float64(1.5)", {"loss": [1.5]}),
        ("[np.float32(1), 2]", {"loss": [1, 2]}),
        ("np.arange(6).reshape(2, 3).T", {"loss": [0, 3, 1, 4, 2, 5]}),
        ("__import__('collections').OrderedDict(a=1, b=np.ones(2))", {"a": [1], "b": [1, 1]}),
        ("[len(text), samples[-1], sampling_rate, seed]", {"loss": [22, 0.5, 8000, 7]}),
    ],
)
def test_loss_types_are_converted(write_script, expression, expected):
    losses = compute_loss(write_script(define_loss(f"return {expression}")))
    assert {name: part.tolist() for name, part in losses.items()} == expected


@pytest.mark.slow
def test_torch_tensors_are_converted_and_torch_is_seeded(write_script):
    import torch

    body = "return {'a': torch.rand(2, requires_grad=True), 'b': torch.ones(1).bfloat16()}"
    losses = compute_loss(write_script("import torch\n", define_loss(body)))
    expected = torch.rand(2, generator=torch.Generator().manual_seed(7))
    assert (losses["a"].tolist(), losses["b"].tolist()) == (expected.tolist(), [1])


def test_parameters_are_matched_by_name_or_position(write_script):
    source = """
        def compute_loss(network, sentence, audio, rate, scale=2, *, language, seed=0):
            audio *= scale
            return [len(sentence), len(audio), rate, language == "de", seed, int(audio[4000] < 0.1)]
    """
    losses = compute_loss(write_script(source, sampling_rate=16_000))
    assert losses["loss"].tolist() == [22, 16_000, 16_000, 1, 7, 1]


def test_reference_is_passed_if_synthesize_names_it(write_script):
    source = """
        def synthesize(model, text, seed, reference_text, reference_samples=None,
                       reference_sampling_rate=None):
            return reference_samples[: len(reference_text) * 100], reference_sampling_rate
    """
    backend = create("backend", write_script(source))
    with closing(backend.load()) as model:
        [audio] = model.speak(Prompt(TEXT, AUDIO, "four"), [0])
    assert backend.accepts == "reference"
    assert (audio.rate, audio.samples.tolist()) == (8000, AUDIO.samples[:400].tolist())


def test_batched_forms_get_lists_of_at_most_batch_size(write_script):
    source = """
        def synthesize_batch(model, texts, seeds):
            return [(np.full(2, len(texts) / 10), seed) for seed in seeds]

        def compute_loss_batch(model, texts, samples, sampling_rates, seeds):
            return np.array(seeds) * len(texts)
    """
    backend = create("backend", write_script(source, batch_size=3))
    requests = [Request(Prompt(TEXT, AUDIO, ""), seeds) for seeds in ([1, 2], [3, 4])]
    with closing(backend.load()) as model:
        outputs = [audio for generations in model.speak_many(requests) for audio in generations]
    assert [audio.rate for audio in outputs] == [1, 2, 3, 4]
    assert [round(10 * audio.samples[0]) for audio in outputs] == [3, 3, 3, 1]
    with closing(backend.load_loss_model()) as model:
        losses = model.compute_losses([LossRequest(Record("", b"", ""), AUDIO, n) for n in (5, 6)])
    assert (model.batch_size, [part["loss"].item() for part in losses]) == (3, [10, 12])


def test_prints_and_reads_do_not_reach_the_pipes(write_script, capfd):
    source = """
        import os, subprocess, sys
        print("at import")

        def compute_loss(model, text, samples, sampling_rate, seed):
            print(text * 100_000)
            os.write(1, bytes(range(256)))
            subprocess.run([sys.executable, "-c", "print('from a child')"])
            return len(sys.stdin.read())
    """
    assert compute_loss(write_script(source))["loss"].tolist() == [0]
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ("raise KeyError(text)", "script_exception", "KeyError"),
        ("raise SystemExit(2)", "script_exception", "SystemExit"),
        ("print(text); __import__('ctypes').string_at(0)", "script_crash", "Segmentation fault"),
        ("__import__('re').match('(a+)+$', 'a' * 99 + 'b')", "script_timeout", "0.5 s"),
        ("pass", "invalid_return_value", "is not a loss"),
        ("return 'high'", "invalid_return_value", "is not a loss"),
        ("return {'a': object()}", "invalid_return_value", "is not a loss"),
        ("return 1.0, 2.0", "invalid_return_value", "is not a loss"),
    ],
)
def test_failure_shows_script_frame_and_no_transcript(write_script, body, code, cause):
    with pytest.raises(AuditError) as caught:
        compute_loss(write_script(define_loss(body), timeout=0.5))
    message = str(caught.value)
    assert (caught.value.code, cause in message) == (code, True)
    assert 'model.py", line' in message
    assert "worker.py" not in message
    assert "confidential" not in message


def test_crash_is_detected_while_a_forked_child_holds_the_pipes(write_script, tmp_path):
    source = """
        import os, time
        def compute_loss(model, text, samples, sampling_rate, seed):
            if not (pid := os.fork()):
                time.sleep(600)
            Path("pid").write_text(str(pid))
            os._exit(5)
    """
    with pytest.raises(AuditError, match="exit status 5"):
        compute_loss(write_script(source))
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_import_error_shows_script_frame(write_script):
    with pytest.raises(AuditError, match=r"(?s)model\.py.*No module named 'absent'"):
        compute_loss(write_script("import absent\n", define_loss("return 1")))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_worker_and_its_child_end_with_their_parent(write_script, tmp_path, signal_number):
    spec = write_script("""
        import os, subprocess
        def compute_loss(model, text, samples, sampling_rate, seed):
            child = subprocess.Popen(["sleep", "600"])
            Path("draft").write_text(f"{os.getpid()} {child.pid}")
            Path("draft").rename("pids")
            while True:
                pass
    """)
    program = f"""
import numpy, tts_audit
model = tts_audit.create("backend", {spec!r}).load_loss_model()
model(tts_audit.Record("", b"", ""), tts_audit.Audio(numpy.ones(9, "f4"), 8000), 0)
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as parent:
        wait_until((tmp_path / "pids").exists, 60)
        parent.send_signal(signal_number)
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    wait_until(lambda: not any(map(is_running, pids)))


def test_interpreter_needs_numpy_alone(write_script, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    body = "return float(__import__('importlib.util').util.find_spec('pluggy') is None)"
    spec = write_script(define_loss(body), python=str(environment))
    with pytest.raises(AuditError, match="No module named 'numpy'") as caught:
        compute_loss(spec)
    assert caught.value.code == "script_not_started"

    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site_packages / path.name).symlink_to(path)
    assert compute_loss(spec)["loss"].tolist() == [1]

    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'#!/bin/sh\nprintf activated\n{environment}/bin/python "$@"\n')
    wrapper.chmod(os.stat(sys.executable).st_mode)  # noqa: PTH116
    assert compute_loss(spec | {"python": str(wrapper)})["loss"].tolist() == [1]
