"""Work in several threads or processes gives the same results as serial work."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from unittest.mock import Mock, call, sentinel

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tts_audit import Record, create, device
from tts_audit.api.errors import OutOfMemoryError
from tts_audit.data import audio_scan
from tts_audit.runtime import thread_pool
from tts_audit.runtime.store import Store
from tts_audit.runtime.thread_pool import map_in_threads
from tts_audit_standard.aligners import Dtw
from tts_audit_standard.extractors.spectral import Mel


@pytest.fixture(scope="module")
def set_thread_count():
    original_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(original_count)


@given(st.lists(st.integers()), st.integers(1, 9))
def test_map_in_threads_keeps_order_and_divides_cores(set_thread_count, items, thread_count):
    set_thread_count(thread_count)
    actual = list(map_in_threads(lambda item: (item, torch.get_num_threads()), items))
    worker_count = 2 if device().type == "cuda" else 4
    assert actual == [(item, max(thread_count // worker_count, 1)) for item in items]
    with ThreadPoolExecutor(1) as later:
        assert (
            later.submit(torch.get_num_threads).result() == torch.get_num_threads() == thread_count
        )


def test_map_in_threads_runs_concurrently_and_stops_on_error(set_thread_count):
    set_thread_count(2)
    barrier, items = threading.Barrier(2, timeout=30), iter(range(1000))

    def work(item):
        if item < 2:
            barrier.wait()
        return 1 / (item - 3)

    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(work, items))
    assert next(items) < 10


def test_cuda_workers_use_separate_streams_that_wait_for_default_stream(
    set_thread_count, monkeypatch
):
    set_thread_count(8)
    barrier, local = threading.Barrier(2, timeout=30), threading.local()
    uncached_get_stream = thread_pool._get_cuda_stream.__wrapped__
    monkeypatch.setattr(thread_pool, "device", lambda: torch.device("cuda"))
    monkeypatch.setattr(thread_pool, "_get_cuda_stream", cache(uncached_get_stream))
    monkeypatch.setattr(torch.cuda, "Stream", Mock)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda: sentinel.default_stream)
    monkeypatch.setattr(torch.cuda, "set_stream", partial(setattr, local, "stream"))

    def get_stream(_):
        barrier.wait()
        return local.stream

    first_streams, second_streams = (set(map_in_threads(get_stream, range(4))) for _ in range(2))
    assert len(first_streams) == 2
    assert second_streams == first_streams
    for stream in first_streams:  # Each call may follow the loading of another model.
        assert stream.mock_calls == [call.wait_stream(sentinel.default_stream)] * 2


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, OutOfMemoryError])
def test_map_in_threads_retries_serially_after_oom(set_thread_count, error):
    set_thread_count(2)
    memory, acquired, oom_raised = threading.Lock(), threading.Event(), threading.Event()

    def work(item):
        if item == 0:
            assert acquired.wait(30)
        if not memory.acquire(blocking=False):
            oom_raised.set()
            raise error
        acquired.set()
        assert oom_raised.wait(30)
        time.sleep(0.01)
        memory.release()
        return item

    assert list(map_in_threads(work, range(4))) == [0, 1, 2, 3]


@pytest.mark.slow
def test_scores_are_equal_with_one_and_three_threads(
    set_thread_count, run_audit, experiment, tmp_path
):
    set_thread_count(1)
    _, serial_scores = run_audit(**experiment)
    store = tmp_path / "out/store"
    for kind in ("generations", "measurements"):
        (store / kind).rename(tmp_path / kind)
    set_thread_count(3)
    _, parallel_scores = run_audit(**experiment)
    assert [row["id"] for row in parallel_scores] == [row["id"] for row in serial_scores]
    scores = [[float(row["score"]) for row in rows] for rows in (parallel_scores, serial_scores)]
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize("component_class", [Mel, Dtw])
def test_component_runs_in_calling_thread_unless_thread_safe(
    set_thread_count, run_audit, echo_backend, write_clips, monkeypatch, component_class
):
    threads = set()

    def spy_on(owner, name):
        def record_thread(*arguments, method=getattr(owner, name)):  # noqa: B008
            threads.add(threading.current_thread())
            return method(*arguments)

        monkeypatch.setattr(owner, name, record_thread)

    for owner, name in [
        (component_class, "compute_features" if component_class is Mel else "align"),
        (echo_backend, "speak"),
    ]:
        spy_on(owner, name)
    monkeypatch.setattr(component_class, "thread_safe", False)
    set_thread_count(2)
    groups = {"members": range(4), "nonmembers": range(4, 8)}
    run_audit(
        target=echo_backend(), data={n: write_clips(n, s, range(2))[0] for n, s in groups.items()}
    )
    assert threads == {threading.current_thread()}


@pytest.mark.slow
def test_process_pool_and_thread_pool_scan_identically(write_clips, tmp_path, monkeypatch):
    records = create("corpus", write_clips("all", range(7), range(10))[0]).read().records
    records[40:40] = [Record("a", tmp_path / "absent.wav", "a"), Record("b", b"no audio", "b")]

    def scan_records(name):
        actual = audio_scan.iter_audio_stats(records, Store(tmp_path / name))
        return [stats if isinstance(stats, str) else vars(stats) for stats in actual]

    expected = scan_records("threads")
    monkeypatch.setattr(audio_scan, "MIN_RECORDS_FOR_PROCESS_POOL", 0)
    # Only a worker process still has the function.
    monkeypatch.setattr(audio_scan, "compute_audio_stats", None)
    np.testing.assert_equal(scan_records("processes"), expected)
    assert [i for i, stats in enumerate(expected) if isinstance(stats, str)] == [40, 41]


def test_workers_exit_when_parent_is_killed():
    script = (
        "from tts_audit.data import audio_scan\n"
        "pool = audio_scan._create_pool(audio_scan.MIN_RECORDS_FOR_PROCESS_POOL)\n"
        "print(pool.submit(int).result(), flush=True)\n"
        "input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        assert parent.stdout.readline() == b"0\n"
        workers = psutil.Process(parent.pid).children()
        parent.kill()
    assert workers
    deadline = time.monotonic() + 60
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
