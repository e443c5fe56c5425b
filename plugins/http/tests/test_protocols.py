import io
import json
import stat
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tts_audit_http
from tts_audit import Audio, AuditError, Failure, InputError, Limits, Request, create, hookimpl
from tts_audit.api.registry import Registry
from tts_audit_http import Protocol

PROTOCOLS = ["openai", "cosyvoice", "fish", "gradio", "xtts", "gpt-sovits", "elevenlabs"]


def is_same_audio(a, b):
    return a.rate == b.rate and np.allclose(a.samples, b.samples, atol=1 / 32768)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_protocol_round_trips_text_and_audio(protocol, server, connect, prompts, tmp_path):
    prompt = replace(prompts[0], text='"Zoë" said: 100% & a+b=你好\\ --x')
    needs_directory = protocol in ("xtts", "gpt-sovits")
    session = connect(protocol, **({"folder": tmp_path} if needs_directory else {}))
    [generation] = session.speak(prompt, [7])
    [(text, reference, audio)] = server.synthesized
    assert text == prompt.text
    assert is_same_audio(reference, prompt.reference)
    assert is_same_audio(generation, audio)


@pytest.mark.parametrize("protocol", ["openai", "fish", "gradio", "elevenlabs"])
def test_each_generation_uses_its_seed(protocol, connect, prompts, mock_models):
    session = connect(protocol)
    results = session.speak_many([Request(prompt, [3, 4, 5]) for prompt in prompts])
    for prompt, generations in zip(prompts, results, strict=True):
        for seed, generation in zip([3, 4, 5], generations, strict=True):
            assert is_same_audio(
                generation, mock_models.clone_voice(prompt.text, prompt.reference, seed)
            )


def test_openai_request_fields(server, connect, prompts):
    prompt = replace(prompts[0], reference_text="What the clip says.")
    connect(model="m", extra={"task_type": "Base", "response_format": "mp3"}).speak(prompt, [7])
    fields = server.requests[0].fields
    assert fields.pop("ref_audio").startswith("data:audio/wav;base64,UklGR")
    assert fields == {
        "input": prompt.text,
        "ref_text": "What the clip says.",
        "response_format": "wav",
        "seed": 7,
        "model": "m",
        "task_type": "Base",
    }


@pytest.mark.parametrize("url_suffix", ["", "/", "/v1", "/v1/", "/v1/audio/speech"])
@pytest.mark.parametrize("prefix", ["", "/my%20tts"])
def test_url_may_include_route_prefix(prefix, url_suffix, server, connect, prompts):
    connect(url=server.url + prefix + url_suffix).speak(prompts[3], [0])
    assert server.requests[0].path == prefix.replace("%20", " ") + "/v1/audio/speech"


def test_cosyvoice_upsamples_reference_and_decodes_at_sample_rate(server, connect, prompts):
    prompt = replace(prompts[0], reference=prompts[0].reference.at(8000))
    session = connect("cosyvoice", sample_rate=22_050)
    [generation] = session.speak(prompt, [0])
    session.speak(replace(prompt, reference_text=""), [0])
    assert (server.synthesized[0][1].rate, generation.rate) == (16_000, 22_050)
    assert server.requests[0].fields["prompt_text"] == prompt.reference_text
    assert [request.path for request in server.requests] == [
        "/inference_zero_shot",
        "/inference_cross_lingual",
    ]


@pytest.mark.parametrize(
    ("body", "content_type"), [(b"", ""), (b"odd", ""), (b"<p>Log in</p> ", "text/html")]
)
def test_cosyvoice_error_body_with_status_200_is_failure(
    body, content_type, server, connect, prompts
):
    server.set_responder(lambda handler: handler.send_body(body, Content_Type=content_type))
    [generation] = connect("cosyvoice").speak(prompts[0], [0])
    assert isinstance(generation, Failure) and generation.transient


def test_cosyvoice_prompt_prefix_precedes_first_text(server, connect, prompts):
    prefix, prompt = "You are a helpful assistant.<|endofprompt|>", prompts[0]
    session = connect("cosyvoice", prompt_prefix=prefix)
    session.speak(prompt, [0])
    session.speak(replace(prompt, reference_text=""), [0])
    with_transcript, without = (request.fields for request in server.requests)
    assert with_transcript["prompt_text"] == prefix + prompt.reference_text
    assert (with_transcript["tts_text"], without["tts_text"]) == (prompt.text, prefix + prompt.text)


def test_cosyvoice_crash_error_includes_hint(server, connect, prompts):
    server.set_responder(lambda handler: handler.send_body(b""))
    with pytest.raises(AuditError, match=r"1794 and 1805.*prompt_prefix") as error:
        connect("cosyvoice").preflight(prompts)
    assert error.value.code == "no_speech"
    assert "limit" not in str(error.value)


def test_openai_limits_apply_only_to_references():
    spec = {"name": "http", "protocol": "openai", "url": "http://127.0.0.1:8091"}
    assert create("backend", spec | {"shortest_clip": 1}).limits == Limits(1, 30)
    assert create("backend", spec | {"voice": "anna"}).limits == Limits()


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_streamed_wav_is_fully_decoded(size, server, connect, prompts):
    audio, size_bytes = prompts[0].reference, size.to_bytes(4, "little")
    wav = audio.wav()
    server.set_responder(
        lambda handler: handler.send_body(b"RIFF" + size_bytes + wav[8:40] + size_bytes + wav[44:])
    )
    assert is_same_audio(connect().speak(prompts[0], [0])[0], audio)


def test_lossy_response_adds_note(server, connect, prompts):
    def synthesize_mp3(text, clip, seed):
        audio, file = server.model(text, Audio.read(clip), seed), io.BytesIO()
        soundfile.write(file, audio.samples, audio.rate, format="MP3")
        return file.getvalue()

    server.synthesize = synthesize_mp3
    [note] = connect().preflight(prompts)
    assert "lossy" in note


def test_gradio_ignores_url_in_response(server, start_server, connect, prompts):
    other_server = start_server()

    def intercept(handler, request):
        if event := request.path.partition("/call/basic_tts/")[2]:
            file = {"path": event, "url": f"{other_server.url}/gradio_api/file={event}"}
            handler.send_body(f"event: complete\ndata: {json.dumps([file])}\n\n".encode())
        return event

    server.intercept = intercept
    [generation] = connect("gradio").speak(prompts[0], [0])
    assert is_same_audio(generation, server.synthesized[0][2])
    assert not other_server.requests


@pytest.mark.parametrize("body", [b"", b"null", b"[]", b'{"event_id": 1}', b"[" * 9999, b"\xff"])
def test_gradio_malformed_response_is_failure(body, server, connect, prompts):
    server.intercept = lambda handler, request: (
        "call" in request.path and not handler.send_body(body)
    )
    [generation] = connect("gradio", retries=0).speak(prompts[0], [0])
    assert generation == Failure("reply: not in this protocol's form", transient=True)


@pytest.mark.parametrize(("readers", "mode"), [("owner", 0o600), ("all", 0o644)])
def test_xtts_clips_have_configured_mode_and_are_deleted(
    readers, mode, server, connect, prompts, tmp_path
):
    clips = {}

    def record_file_mode(request):
        if name := request.fields.get("speaker_wav"):
            clips[name] = stat.S_IMODE((tmp_path / Path(name).name).stat().st_mode)
        return bool(name)

    server.fail_requests(500, record_file_mode)
    session = connect("xtts", folder=tmp_path, server_folder="/clips", clip_readers=readers)
    list(session.speak_many([Request(prompts[0], [0, 1])] * 2))
    assert [str(Path(name).parent) for name in clips] == ["/clips", "/clips"]
    assert set(clips.values()) == {mode}
    assert not list(tmp_path.iterdir())


def test_xtts_open_deletes_only_stale_audit_clips(connect, tmp_path):
    for name in [f"tts-audit-{'0a' * 16}.wav", "tts-audit-mine.wav"]:
        (tmp_path / name).touch()
    connect("xtts", folder=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tts-audit-mine.wav"]


def test_gpt_sovits_uses_unique_clip_paths_and_no_text_splitting(
    server, connect, prompts, tmp_path
):
    """The server caches a clip by its path, and by default cuts a text into pieces."""
    session = connect("gpt-sovits", folder=tmp_path)
    for prompt in prompts[:2]:
        session.speak(replace(prompt, language="zh-cn"), [7])
    first, second = (request.fields for request in server.requests)
    assert first.pop("ref_audio_path") != second["ref_audio_path"]
    assert first == {
        "text": prompts[0].text,
        "text_lang": "zh",
        "prompt_text": prompts[0].reference_text,
        "prompt_lang": "zh",
        "seed": 7,
        "text_split_method": "cut0",
        "fragment_interval": 0,
        "media_type": "wav",
        "streaming_mode": False,
    }
    assert (session.endpoint.limits.shortest, session.endpoint.limits.longest) == (3, 10)
    assert not list(tmp_path.iterdir())


def test_plugin_can_register_protocol(server, connect, prompts, monkeypatch):
    class Plain(Protocol):
        name, route = "plain", "/say"

        @asynccontextmanager
        async def voice(self, prompt):
            async def synthesize(seed):
                response = await self.connection.send("POST", self.route, json={"say": prompt.text})
                return self.decode(response.content)

            yield synthesize

    class Plugin:
        hooks_version = 1

        @hookimpl
        def register_protocols(self):
            return [Plain]

    with pytest.raises(InputError, match="no such protocol"):
        connect("plain")
    plugins = Registry()
    plugins.add(tts_audit_http, "http")
    plugins.add(Plugin(), "plain")
    monkeypatch.setattr("tts_audit.api.registry.get_registry", lambda: plugins)
    server.set_responder(lambda handler: handler.send_body(prompts[1].reference.wav()))
    assert is_same_audio(connect("plain").speak(prompts[0], [0])[0], prompts[1].reference)
    assert server.requests[0].path == "/say"
    assert server.requests[0].fields == {"say": prompts[0].text}
