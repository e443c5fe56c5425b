"""The `http` backend against Piper's own server."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest

from tts_audit import Audio, InputError, Prompt, create
from tts_audit_piper.files import CONFIG_SUFFIX, ONNX_SUFFIX, resolve_voice_file
from tts_audit_piper.upstream import PACKAGE_NAME

pytestmark = pytest.mark.slow

PROMPTS = [
    Prompt(text, Audio(np.zeros(0, np.float32), 16_000), "")
    for text in ("Zoë said it was 100% true & left.", "A second text follows the first one.")
]


@pytest.fixture
def connect(released_voice, multi_speaker_voice, tmp_path):
    for suffix in (ONNX_SUFFIX, CONFIG_SUFFIX):
        shutil.copy(
            resolve_voice_file(released_voice, suffix), tmp_path / f"{released_voice}{suffix}"
        )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [
        "-m",
        f"{PACKAGE_NAME}.http_server",
        "-m",
        released_voice,
        "--host",
        "127.0.0.1",
        f"--port={port}",
    ]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 120
    with subprocess.Popen([sys.executable, *command], cwd=tmp_path) as server, ExitStack() as stack:
        stack.callback(server.kill)
        while server.poll() is None and time.monotonic() < deadline:
            try:
                httpx.get(f"{url}/info", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.1)
        spec = {"name": "http", "protocol": "piper", "url": url, "retries": 0}
        yield lambda **options: stack.enter_context(
            closing(create("backend", spec | options).load())
        )


def test_server_audio_matches_local_backend(connect, released_voice, multi_speaker_voice):
    for remote, local in [
        ({}, {"model": released_voice}),
        ({"voice": released_voice}, {"model": released_voice}),
        (
            {"voice": "multi_speaker", "speaker": "bob"},
            {"model": multi_speaker_voice, "speaker": "bob"},
        ),
    ]:
        session = connect(**remote)
        session.preflight(PROMPTS)
        [served] = session.speak(PROMPTS[0], [0])
        [expected] = create("backend", {"name": "piper", **local}).load().speak(PROMPTS[0], [0])
        assert served.rate == expected.rate
        np.testing.assert_allclose(served.samples, expected.samples, atol=2e-3)


def test_unknown_voice_or_speaker_is_rejected(connect):
    with pytest.raises(InputError, match=r"'en_US-ljspeech'.*multi_speaker") as error:
        connect(voice="en_US-ljspeech")
    assert error.value.code == "unknown_voice"
    with pytest.raises(InputError, match=r"'dee'.*ann, bob, cy") as error:
        connect(voice="multi_speaker", speaker="dee")
    assert error.value.code == "unknown_speaker"
    with pytest.raises(InputError, match="ann, bob, cy") as error:
        connect(voice="multi_speaker")
    assert error.value.code == "unknown_speaker"
