import gzip
import itertools
import signal
import socket
import threading
import time
from email.utils import formatdate

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tts_audit import Audio, AuditError, Failure, Request


def collect_until_error(session, requests, error_type, expected_code=None):
    """Return the audio that `session` yields for `requests` before it raises `error_type`."""
    generations = []
    with pytest.raises(error_type) as error:
        for result in session.speak_many(requests):
            generations += result
    assert getattr(error.value, "code", None) == expected_code
    assert all(isinstance(generation, Audio) or generation.transient for generation in generations)
    return [generation for generation in generations if isinstance(generation, Audio)]


def test_concurrency_limits_in_flight_queries(server, connect, prompts):
    barrier, in_flight, in_flight_counts = threading.Barrier(3, timeout=10), [], []

    def wait_at_barrier(handler, request):
        in_flight.append(request)
        barrier.wait()
        in_flight_counts.append(len(in_flight))
        barrier.wait()
        in_flight.pop()

    server.intercept = wait_at_barrier
    list(connect(concurrency=3).speak_many([Request(prompt, [1, 2]) for prompt in prompts[:3]]))
    assert in_flight_counts == [3] * 6


def test_rate_limit_spaces_queries(server, connect, prompts):
    start = time.monotonic()
    connect(queries_per_minute=1200).speak(prompts[3], range(5))
    arrivals = sorted(request.arrival_time - start for request in server.requests)
    assert len(arrivals) == 5
    assert all(arrival >= 0.05 * index for index, arrival in enumerate(arrivals))


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_pauses_all_queries(form, server, connect, prompts):
    resume = int(time.time()) + 2
    header = "1" if form == "seconds" else formatdate(resume, usegmt=True)
    earliest = time.monotonic() + (1 if form == "seconds" else resume - time.time() - 0.01)
    server.fail_requests(429, lambda request: len(server.requests) == 1, Retry_After=header)
    session = connect(retries=0, concurrency=1)
    first, second = session.speak(prompts[3], [1, 2])
    assert first == Failure("HTTP 429", transient=True) and isinstance(second, Audio)
    assert server.requests[1].arrival_time >= earliest


@pytest.mark.parametrize("header", ["", "soon", "-5", "nan"])
def test_retries_back_off_exponentially(header, server, connect, prompts):
    server.fail_requests(503, lambda request: len(server.requests) < 3, Retry_After=header)
    [generation] = connect(backoff=0.02).speak(prompts[3], [1])
    first, second, third = (request.arrival_time for request in server.requests)
    assert isinstance(generation, Audio)
    assert second - first >= 0.02 and third - second >= 0.04


def test_long_retry_after_stops_run(server, connect, prompts):
    server.fail_requests(429, Retry_After="3600")
    with pytest.raises(AuditError, match="60 minutes") as error:
        connect().speak(prompts[3], [1])
    assert error.value.code == "retry_after_too_long"


@settings(
    derandomize=True,
    max_examples=15,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    max_queries=st.integers(1, 11),
    concurrency=st.integers(1, 6),
    failing_indices=st.sets(st.integers(0, 10)),
)
def test_max_queries_is_exact_and_loses_no_generation(
    max_queries, concurrency, failing_indices, server, connect, prompts
):
    server.requests, server.synthesized, count = [], [], itertools.count()
    server.fail_requests(500, lambda request: next(count) in failing_indices)
    session = connect(max_queries=max_queries, concurrency=concurrency, retries=20)
    generations = collect_until_error(
        session, [Request(prompts[3], [1, 2, 3])] * 4, AuditError, "max_queries_reached"
    )
    assert len(server.requests) == max_queries
    assert len(generations) == len(server.synthesized)


def test_run_finishes_at_exactly_max_queries(connect, prompts):
    generations = connect(max_queries=3).speak(prompts[3], [1, 2, 3])
    assert [type(generation) for generation in generations] == [Audio] * 3


def test_preflight_counts_toward_max_queries(server, connect, prompts):
    with pytest.raises(AuditError) as error:
        connect(max_queries=7).preflight(prompts)
    assert error.value.code == "max_queries_reached"
    assert len(server.requests) == 7


@pytest.mark.parametrize(
    ("status", "expected_code"),
    [(400, "server_unavailable"), (401, "fatal_http_status"), (502, "server_unavailable")],
)
def test_persistent_server_errors_stop_run_early(status, expected_code, server, connect, prompts):
    count = itertools.count()
    server.fail_requests(status, lambda request: next(count) >= 5)
    requests = [Request(prompts[3], [1, 2])] * 100
    session = connect(retries=1, concurrency=1)
    assert len(collect_until_error(session, requests, AuditError, expected_code)) == 5
    assert len(server.requests) < 15


@pytest.mark.parametrize("restart_syscalls", [False, True])
def test_ctrl_c_yields_generations_queued_behind_stalled_query(
    restart_syscalls, server, connect, prompts, request
):
    # With SA_RESTART, which some native libraries set, SIGINT does not end an untimed lock wait.
    signal.siginterrupt(signal.SIGINT, not restart_syscalls)
    request.addfinalizer(lambda: signal.siginterrupt(signal.SIGINT, True))

    def stall(handler, request):
        if stalled := request.fields["seed"] == 0:
            server.finished.wait()
        # Seed 3 acquired the semaphore, so seeds 1 and 2 have completed.
        elif stalled := request.fields["seed"] == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return stalled

    server.intercept = stall
    requests = [Request(prompts[3], [seed]) for seed in range(4)]
    assert len(collect_until_error(connect(concurrency=2), requests, KeyboardInterrupt)) == 2


@pytest.mark.parametrize(("status", "transient"), [(422, False), (500, True)])
def test_failing_records_do_not_stop_run(status, transient, server, connect, prompts):
    server.fail_requests(status, lambda request: request.fields["input"] == prompts[0].text)
    good, bad = Request(prompts[3], [1]), Request(prompts[0], [1, 2])
    first, *failed, last = connect(concurrency=1, retries=1).speak_many([good, *[bad] * 5, good])
    assert failed == [[Failure(f"HTTP {status}", transient)] * 2] * 5
    assert isinstance(first[0], Audio) and isinstance(last[0], Audio)


def make_slow_responder(start, chunk, interval):
    def respond(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n" + start)
        while not handler.server.finished.wait(interval):
            handler.wfile.write(chunk)

    return respond


def close_mid_body(handler):
    handler.send_body(b"RIFF", Content_Length=1000)
    handler.close_connection = True


@pytest.mark.parametrize(
    "respond",
    [
        lambda handler: handler.server.finished.wait(),
        make_slow_responder(b"X-Slow: ", b"a", 0.02),
        make_slow_responder(b"\r\n", b"a", 0.02),
    ],
    ids=["stall", "slow headers", "slow body"],
)
def test_timeout_covers_whole_response(respond, server, connect, prompts):
    server.set_responder(respond)
    generations = connect(timeout=0.2, retries=0).speak(prompts[3], [1])
    assert generations == [Failure("timed out", transient=True)]


@pytest.mark.parametrize(
    "respond",
    [
        make_slow_responder(b"Content-Length: 9999999999\r\n\r\n", b"", 1),
        make_slow_responder(b"\r\n", bytes(2**20), 0),
    ],
    ids=["declared", "endless"],
)
def test_oversized_response_fails_without_retry(respond, server, connect, prompts):
    server.set_responder(respond)
    [generation] = connect().speak(prompts[3], [1])
    assert generation.reason == "reply over max_reply_mb (64)"
    assert len(server.requests) == 1


def test_malformed_responses_become_failures(server, connect, prompts):
    wav, session = prompts[0].reference.wav(), connect(retries=0)
    overlong_wav = Audio(prompts[0].reference.samples, 1).wav()
    compressed = gzip.compress(wav)
    for respond, reason in [
        (close_mid_body, "cut off"),
        (lambda handler: handler.send_body(wav[: len(wav) // 2]), "cut off"),
        (lambda handler: handler.send_body(wav, X_Audio_Truncated="true"), "cut off"),
        (lambda handler: handler.send_body({"error": "no"}), "reply: not audio, or damaged"),
        (
            lambda handler: handler.send_body(compressed, Content_Encoding="gzip"),
            "reply: not audio, or damaged",
        ),
        (lambda handler: handler.send_body(overlong_wav), "reply: longer than 600 s"),
        (lambda handler: setattr(handler, "close_connection", True), "connection lost"),
    ]:
        server.set_responder(respond)
        assert session.speak(prompts[3], [1])[0].reason == reason


@pytest.mark.parametrize(
    ("protocol", "expected_code"),
    [("openai", "no_speech"), ("gradio", "no_speech"), ("elevenlabs", "server_unavailable")],
)
def test_connection_error_names_url_option(protocol, expected_code, connect, prompts):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(AuditError, match=r"no connection.*check `url`") as error:
            connect(protocol, url=url).preflight(prompts)
        assert error.value.code == expected_code
