import signal
import threading
import time
from contextlib import suppress

import pytest

from tts_audit import Audio, AuditError, Failure, Request


def is_synthesis(request):
    return "text-to-speech" in request.path


def is_enrollment(request):
    return request.path.endswith("/add")


def test_voice_is_shared_by_seeds_and_deleted_immediately(server, connect, prompts):
    connect("elevenlabs").speak(prompts[0], [1, 2, 3])
    assert (sum(map(is_enrollment, server.requests)), len(server.synthesized)) == (1, 3)
    assert not server.voices


@pytest.mark.parametrize("status", [307, 401, 422, 500])
def test_voices_are_deleted_after_errors(status, server, connect, prompts):
    server.fail_requests(status, is_synthesis)
    with suppress(AuditError):
        list(connect("elevenlabs").speak_many([Request(prompt, [1, 2]) for prompt in prompts]))
    assert any(map(is_synthesis, server.requests))
    assert not server.voices


@pytest.mark.parametrize("should_interrupt", [is_synthesis, is_enrollment])
def test_voices_are_deleted_after_ctrl_c(should_interrupt, server, connect, prompts):
    def interrupt(handler, request):
        if should_interrupt(request):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)

    session = connect("elevenlabs")
    server.intercept = interrupt
    with pytest.raises(KeyboardInterrupt):
        session.speak(prompts[0], [1])
    session.close()
    assert server.requests[-1].method == "DELETE"
    assert not server.voices


def test_close_deletes_voice_whose_enrollment_got_no_response(server, connect, prompts):
    def drop_response(handler, request):
        if is_dropped := is_enrollment(request) and not server.voices:
            server.enroll_voice(request.fields)
            handler.close_connection = True
        return is_dropped

    server.intercept = drop_response
    session = connect("elevenlabs")
    assert isinstance(session.speak(prompts[0], [1])[0], Audio)
    assert len(server.voices) == 1
    session.close()
    assert not server.voices


def test_open_deletes_only_stale_audit_voices(server, connect):
    for name in ["Narrator", "tts-audit-notes", *[f"tts-audit-{'0a' * 16}"] * 3]:
        server.enroll_voice({"name": name})
    connect("elevenlabs")
    assert [voice["name"] for voice in server.voices.values()] == ["Narrator", "tts-audit-notes"]


def test_voice_deleted_by_another_run_is_reenrolled(server, connect, prompts):
    def delete_voices_once(handler, request):
        if is_synthesis(request) and sum(map(is_enrollment, server.requests)) == 1:
            server.voices.clear()

    server.intercept = delete_voices_once
    generations = connect("elevenlabs").speak(prompts[0], [1, 2, 3])
    assert all(isinstance(generation, Audio) for generation in generations)
    assert sum(map(is_enrollment, server.requests)) == 2
    assert not server.voices


@pytest.mark.parametrize("status", [400, 403, 500])
def test_failed_deletion_stops_run_and_keeps_generations(status, server, connect, prompts):
    server.fail_requests(status, lambda request: request.method == "DELETE")
    session = connect("elevenlabs", concurrency=1)
    results = session.speak_many([Request(prompt, [1]) for prompt in prompts])
    assert isinstance(next(results)[0], Audio)
    with pytest.raises(AuditError) as error:
        next(results)
    assert error.value.code == "voice_not_deleted"
    assert len(server.voices) == 1
    server.fail_requests(status, lambda request: False)
    session.close()
    assert not server.voices


def test_voice_requiring_verification_is_deleted_unused(server, connect, prompts):
    def require_verification(handler, request):
        if is_enrollment(request):
            handler.send_body(
                {"voice_id": server.enroll_voice(request.fields), "requires_verification": True}
            )
        return is_enrollment(request)

    server.intercept = require_verification
    [generation] = connect("elevenlabs").speak(prompts[0], [1])
    assert generation == Failure("the service wants this voice verified", transient=True)
    assert not server.voices and not server.synthesized


def test_requests_match_official_sdk(server, connect, prompts, monkeypatch):
    sdk = pytest.importorskip("elevenlabs.client")
    monkeypatch.setenv("KEY", "sk_test")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    connect("elevenlabs", key_env="KEY", model="m").speak(prompts[0], [7])
    actual_requests, server.requests = server.requests, []

    client = sdk.ElevenLabs(api_key="sk_test", base_url=server.url)
    client.voices.search(search="tts-audit-", page_size=100)
    files = [("reference.wav", prompts[0].reference.wav())]
    voice = client.voices.ivc.create(name=actual_requests[1].fields["name"], files=files).voice_id
    speech = {"text": prompts[0].text, "model_id": "m", "seed": 7, "output_format": "wav_24000"}
    list(client.text_to_speech.convert(voice, **speech))
    client.voices.delete(voice)

    def normalize_request(request):
        fields = {name: value for name, value in request.fields.items() if name != "labels"}
        path = request.path.rstrip("0123456789")
        return request.method, path, request.query, request.headers["xi-api-key"], fields

    assert list(map(normalize_request, actual_requests)) == list(
        map(normalize_request, server.requests)
    )
