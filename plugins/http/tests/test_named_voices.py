import itertools

import pytest

from tts_audit import AuditError, Request


@pytest.fixture
def text_prompts(prompts):
    return [prompt.restrict_to("voice") for prompt in prompts]


def test_named_voice_request_has_no_reference(server, connect, prompts, mock_models):
    [generation] = connect(voice="anna").speak(prompts[0].restrict_to("voice"), [7])
    assert server.requests[0].fields == {
        "input": prompts[0].text,
        "voice": "anna",
        "response_format": "wav",
        "seed": 7,
    }
    assert mock_models.estimate_pitch(generation) == pytest.approx(210, rel=0.02)


@pytest.mark.parametrize("seeded", [True, False])
def test_preflight_detects_fallback_to_default_voice(
    server, connect, text_prompts, mock_models, seeded
):
    server.default_pitch, seeds = server.named_voices["tara"], itertools.count()
    if not seeded:
        server.model = lambda text, clip, _: mock_models.clone_voice(text, clip, next(seeds))
    connect(voice="anna").preflight(text_prompts)
    with pytest.raises(AuditError, match="voice 'ana'") as error:
        connect(voice="ana").preflight(text_prompts)
    assert error.value.code == "preflight_failed"


def test_preflight_accepts_declared_or_listed_default_voice(server, connect, text_prompts):
    server.default_pitch = server.named_voices["tara"]
    with pytest.raises(AuditError, match="voice_is_default") as error:
        connect(voice="tara").preflight(text_prompts)
    assert error.value.code == "preflight_failed"
    assert connect(voice="tara", voice_is_default=True).preflight(text_prompts) == []
    server.intercept = lambda handler, request: (
        request.path == "/v1/audio/voices"
        and not handler.send_body({"voices": list(server.named_voices)})
    )
    assert connect(voice="tara").preflight(text_prompts) == []


def test_preflight_passes_when_unknown_voices_are_rejected(connect, text_prompts):
    assert connect(voice="anna").preflight(text_prompts) == []
    with pytest.raises(AuditError) as error:
        connect(voice="ana").preflight(text_prompts)
    assert error.value.code == "no_speech"


def test_duplicate_texts_are_queried_once_on_deterministic_server(
    server, connect, text_prompts, mock_models
):
    server.model = lambda text, clip, _: mock_models.clone_voice(text, clip, 0)
    session = connect(voice="anna")
    session.preflight(text_prompts)
    server.requests.clear()
    requests = [
        Request(text_prompts[0], [3, 4]),
        Request(text_prompts[0], [5, 6]),
        Request(text_prompts[1], [7, 8]),
    ]
    assert [len(generations) for generations in session.speak_many(requests)] == [2, 2, 2]
    assert sorted(request.fields["input"] for request in server.requests) == sorted(
        p.text for p in text_prompts[:2]
    )
