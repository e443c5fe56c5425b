"""Decodes recordings and computes their statistics, in parallel."""

import os
import signal
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import fields
from functools import partial
from pathlib import Path

import loky
import numpy as np
from threadpoolctl import threadpool_limits

from tts_audit.api.audio import Source
from tts_audit.api.clips import AudioStats
from tts_audit.api.hashing import compute_digest, content_hash
from tts_audit.api.records import Record
from tts_audit.data.audio_stats import REVISION, compute_audio_stats, find_waveform_error
from tts_audit.runtime.process import count_usable_cores, reuse_freed_memory
from tts_audit.runtime.store import Store

MIN_RECORDS_FOR_PROCESS_POOL = 2000
"""From this count, processes are worth their startup time. Threads mostly wait for the GIL."""
CHUNK_SIZE = 32
MAX_WORKERS = 16


def iter_audio_stats(records: Sequence[Record], store: Store) -> Generator[AudioStats | str]:
    """Yield the statistics of each of `records`, or an error message. `store` caches them."""
    chunks = [records[start : start + CHUNK_SIZE] for start in range(0, len(records), CHUNK_SIZE)]
    with _create_pool(len(records)) as pool, threadpool_limits(1, "blas"):
        futures = [pool.submit(_scan_chunk, store, chunk) for chunk in chunks]
        try:
            for future in futures:
                yield from future.result()
        finally:
            for future in futures:
                future.cancel()


def _create_pool(record_count: int) -> Executor:
    worker_count = min(count_usable_cores(), MAX_WORKERS)
    if record_count < MIN_RECORDS_FOR_PROCESS_POOL:
        return ThreadPoolExecutor(worker_count)
    single_thread_env = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    return loky.ProcessPoolExecutor(
        worker_count, initializer=partial(_init_worker, os.getpid()), env=single_thread_env
    )


def _init_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and exit when the process `parent_pid` dies."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


def _scan_chunk(store: Store, records: Sequence[Record]) -> list[AudioStats | str]:
    """Return the statistics or the error of each of `records`. A chunk with no error is cached."""
    reuse_freed_memory()
    key = compute_digest(
        [(_get_source_version(record.source), record.start, record.end) for record in records],
        REVISION,
    )
    if entry := store.get("clips", key):
        entry["peaks"] = np.split(entry["peaks"], np.cumsum(entry["peak_counts"])[:-1])
        return [
            AudioStats(*row)
            for row in zip(*(entry[field.name] for field in fields(AudioStats)), strict=True)
        ]
    results = [_scan_record(record) for record in records]
    if all(isinstance(stats, AudioStats) for stats in results):
        columns = {
            field.name: [getattr(stats, field.name) for stats in results]
            for field in fields(AudioStats)
        }
        peaks = columns.pop("peaks")  # Their number differs between clips.
        arrays = {
            name: np.stack(values)
            for name, values in columns.items()
            if isinstance(values[0], np.ndarray)
        }
        arrays |= {"peaks": np.concatenate(peaks), "peak_counts": np.array([*map(len, peaks)])}
        store.put("clips", key, columns | arrays)
    return results


def _get_source_version(source: Source) -> object:
    """Return a value that changes with the content of `source`.

    Any write to a file updates its `st_ctime`, which a program can't set back.
    """
    if not isinstance(source, Path):
        return content_hash(source)
    try:
        file_stat = source.stat()
    except (OSError, ValueError):
        return None
    return (
        str(source),
        file_stat.st_ino,
        file_stat.st_size,
        file_stat.st_mtime_ns,
        file_stat.st_ctime_ns,
    )


def _scan_record(record: Record) -> AudioStats | str:
    try:
        audio = record.audio()
    except FileNotFoundError:
        return (
            f"the audio file {str(record.source)!r} is missing; correct it, or set `audio_folder`"
        )
    except OSError as error:
        return f"the audio can't be opened ({error.strerror})"
    except ValueError as error:
        return f"the audio is unreadable ({error}); replace or remove it"
    if waveform_error := find_waveform_error(audio):
        return f"the audio is {waveform_error}; replace or remove it"
    return compute_audio_stats(audio)
