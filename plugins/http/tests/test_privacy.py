import base64
import logging
import pickle
import traceback

import pytest

from tts_audit import Audio, AuditError, InputError, create

KEY = "sk_4f9a7c1e0b2d4e6f8a1b"


def create_backend(**options):
    spec = {"name": "http", "protocol": "openai", "url": "http://127.0.0.1:8091"}
    return create("backend", spec | options)


@pytest.fixture(autouse=True)
def set_key_variable(monkeypatch):
    monkeypatch.setenv("KEY", f"{KEY}\n")


@pytest.mark.parametrize(
    ("options", "header", "value"),
    [
        ({}, "Authorization", f"Bearer {KEY}"),
        ({"key_header": "X-Key"}, "X-Key", KEY),
        ({"protocol": "elevenlabs"}, "xi-api-key", KEY),
    ],
)
def test_key_is_sent_in_configured_header(options, header, value, server, connect, prompts):
    connect(key_env="KEY", **options).speak(prompts[3], [1])
    assert {request.headers[header] for request in server.requests} == {value}


def test_url_variables_are_expanded(server, connect, prompts, monkeypatch):
    monkeypatch.setenv("PASSWORD", "p@ss/w:rd#")
    url = server.url.replace("//", "//me:${PASSWORD}@") + "/${KEY}/v1?key=${PASSWORD}"
    connect(url=url).speak(prompts[3], [1])
    [request] = server.requests
    assert (request.path, request.query) == (f"/{KEY}/v1/audio/speech", {"key": "p@ss/w:rd#"})
    assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"me:p@ss/w:rd#"


@pytest.mark.parametrize("status", [302, 400, 401, 404, 500])
@pytest.mark.parametrize("url_suffix", ["/${KEY}?key=${KEY}", f"/{KEY}"])
def test_errors_and_logs_omit_key_and_transcript(
    status, url_suffix, server, connect, prompts, caplog
):
    caplog.set_level(logging.DEBUG)
    server.fail_requests(status)
    session = connect(url=server.url + url_suffix, key_env="KEY", retries=0)
    with pytest.raises(AuditError, match=str(status)) as error:
        session.preflight(prompts[:1])
    endpoint = session.endpoint
    formatted_error = traceback.format_exception(error.value)
    visible_output = repr(
        [formatted_error, caplog.text, endpoint, endpoint.to_config(), endpoint.describe()]
    )
    assert KEY in server.requests[0].path
    assert KEY not in visible_output and prompts[0].text not in visible_output


def test_pickled_backend_omits_key():
    endpoint = create_backend(key_env="KEY", url="http://127.0.0.1:8091?key=${KEY}")
    assert KEY.encode() not in pickle.dumps(endpoint)
    assert create("backend", endpoint.to_config()).fingerprint() == endpoint.fingerprint()


@pytest.mark.parametrize(
    "options",
    [
        {"url": f"http://me:{KEY}@127.0.0.1"},
        {"url": f"http://{KEY}@127.0.0.1"},
        {"url": f"http://127.0.0.1/?key={KEY}"},
        {"url": f"http://127.0.0.1/?{KEY}"},
        {"url": f"http://me:{KEY}/x@127.0.0.1"},
        {"url": f"http://127.0.0.1/${{{KEY}}}"},
        {"url": KEY},
        {"proxy": f"http://me:{KEY}@127.0.0.1"},
        {"key_env": KEY},
        {"api_key": KEY},
        {"extra": {"api_key": KEY}},
    ],
)
def test_literal_key_in_config_is_rejected_and_not_echoed(options):
    with pytest.raises(InputError) as error:
        create_backend(**options)
    assert next(iter(options)) in str(error.value)
    assert KEY not in str(error.value)


def test_key_with_line_break_is_rejected(monkeypatch):
    monkeypatch.setenv("KEY", f"{KEY}\nmore")
    with pytest.raises(InputError, match="line break"):
        create_backend(key_env="KEY")


@pytest.mark.parametrize("status", [301, 307, 308])
def test_redirects_are_not_followed(status, server, start_server, connect, prompts):
    other_server = start_server()
    server.fail_requests(status, Location=f"{other_server.url}/v1/audio/speech")
    with pytest.raises(AuditError) as error:
        connect().speak(prompts[3], [1])
    assert error.value.code == "redirect"
    assert not other_server.requests


def test_only_configured_proxy_is_used(server, start_server, connect, prompts, monkeypatch):
    proxy = start_server()
    for name in ["http_proxy", "all_proxy"]:
        monkeypatch.setenv(name, proxy.url)
    monkeypatch.setenv("no_proxy", "")
    connect().speak(prompts[3], [1])
    assert (len(server.requests), len(proxy.requests)) == (1, 0)
    assert isinstance(connect(proxy=proxy.url).speak(prompts[3], [1])[0], Audio)
    assert (len(server.requests), len(proxy.requests)) == (1, 1)


def test_fingerprint_ignores_only_operational_options():
    base = create_backend().fingerprint()
    operational = {"key_env": "KEY", "max_queries": 5, "concurrency": 1, "timeout": 1, "retries": 0}
    assert create_backend(url="http://127.0.0.1:8091/", **operational).fingerprint() == base
    changes = [
        {"model_version": 2},
        {"model": "m"},
        {"extra": {"max_new_tokens": 9}},
        {"protocol": "fish"},
        {"url": f"http://127.0.0.1:8091/{KEY}1"},
        {"url": f"http://127.0.0.1:8091/{KEY}2"},
    ]
    assert len({base, *(create_backend(**change).fingerprint() for change in changes)}) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "127.0.0.1:8091"}, "must look like"),
        ({"url": "http://127.0.0.1:port"}, "must look like"),
        ({"url": "http://${KEY}/"}, "must look like"),
        ({"protocol": "xtts"}, "needs `folder`"),
        ({"sample_rate": 16_000}, "does not support `sample_rate`"),
        ({"protocol": "gradio", "extra": {"steps": 8}}, "nfe_step"),
    ],
)
def test_invalid_options_raise_with_hint(options, message):
    with pytest.raises(InputError, match=message):
        create_backend(**options)
