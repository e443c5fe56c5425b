"""Tests of the protocols against the upstream servers, where they are installed."""

import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import httpx
import numpy as np
import pytest

from tts_audit import Failure

pytestmark = pytest.mark.slow

SERVERS = {
    "f5": ("f5_tts/infer/infer_gradio.py", "f5-tts", "gradio"),
    "coqui": ("TTS/server/server.py", "coqui-tts", "flask"),
    "xtts-api-server": ("xtts_api_server/server.py", "xtts-api-server", "fastapi", "uvicorn"),
}
TEXT = "Zoë said: 100% & a+b=你好"


@pytest.fixture
def start_upstream(tmp_path):
    processes = []

    def start(name):
        file, *packages = SERVERS[name]
        try:
            package, *_ = map(distribution, packages)
        except PackageNotFoundError as error:
            pytest.skip(f"{error.name} is not installed")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        environment = os.environ | {
            "GRADIO_ANALYTICS_ENABLED": "False",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "TMPDIR": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        launcher = Path(__file__).with_name("upstream_server.py")
        command = [sys.executable, launcher, name, package.locate_file(file), str(port)]
        processes.append(process := subprocess.Popen(command, cwd=tmp_path, env=environment))
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 180
        while process.poll() is None and time.monotonic() < deadline:
            try:
                httpx.get(f"{url}/locales", trust_env=False, verify=False)
                return url
            except httpx.TransportError:
                time.sleep(0.1)
        pytest.fail(f"{name} did not start")

    yield start
    for process in processes:
        process.kill()
        process.wait()


def is_reversed_reference(generation, prompt):
    expected = prompt.reference.samples[::-1]
    return generation.rate == 24_000 and np.corrcoef(generation.samples, expected)[0, 1] > 0.9999


def test_f5_gradio_app_receives_all_arguments(start_upstream, connect, prompts, tmp_path):
    session = connect("gradio", url=start_upstream("f5") + "/f5", extra={"nfe_step": 16}, retries=0)
    assert session.speak(replace(prompts[0], text="Fail."), [1]) == [
        Failure("the app reported an error", transient=True)
    ]
    for prompt in prompts[:2]:
        [generation] = session.speak(replace(prompt, text=TEXT), [2**31 - 1])
        assert is_reversed_reference(generation, prompt)
    assert json.loads((tmp_path / "received.json").read_text()) == {
        "text": TEXT,
        "reference_text": prompts[1].reference_text,
        "seed": 2**31 - 1,
        "cross_fade_duration": 0.15,
        "nfe_step": 16,
        "speed": 1,
    }
    assert all(
        is_reversed_reference(generation, prompts[2])
        for generation in session.speak(prompts[2], range(4))
    )


@pytest.mark.parametrize("name", ["coqui", "xtts-api-server"])
def test_xtts_server_receives_text_and_language(name, start_upstream, connect, prompts, tmp_path):
    (directory := tmp_path / "shared").mkdir()
    session = connect("xtts", url=start_upstream(name), folder=directory, retries=0)
    for prompt in prompts[:2]:
        [generation] = session.speak(replace(prompt, text=TEXT, language="zh"), [1])
        assert is_reversed_reference(generation, prompt)
    assert json.loads((tmp_path / "received.json").read_text()) == {
        "text": TEXT,
        "language": "zh-cn",
    }
    assert not list(directory.iterdir())
