"""Starts a script's worker process, sends it requests, and reports how it failed."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from tts_audit import AuditError, redact_message
from tts_audit_script import worker

LOAD_TIMEOUT_FACTOR = 6
"""`load_model` may have to download the weights."""
GRACE_SECONDS = 10.0
"""The time past a timeout after which a worker that has not ended itself is killed."""
POLL_SECONDS = 0.5
PIPE_BYTES = 2**20
MAX_LOG_BYTES, MAX_LOG_LINES = 2**16, 60


class WorkerSettings(NamedTuple):
    interpreter: str
    path: Path
    source: bytes
    checkpoint: Path | None
    timeout: float


class WorkerProcess:
    """A worker in which the model of `settings` is loaded."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._path = settings.path
        self._timeout = settings.timeout
        # Models print transcripts, so the output is shown only after a failure, and redacted.
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [settings.interpreter, "-u", worker.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if os.environ.get("TTS_AUDIT_DEBUG") else self._log,
                cwd=settings.path.parent,
                start_new_session=True,
            )
        except OSError as error:
            raise AuditError(
                f"Can't start {settings.interpreter}: {error.strerror}. Check `python`.",
                code="script_not_started",
            ) from None
        _enlarge_pipes(self._process)
        # The pipes block, so a thread uses them while the caller's thread watches the process.
        self._pipe_thread = ThreadPoolExecutor(1)
        self.close = weakref.finalize(self, _stop_process, self._process)
        """Kills the worker and its children."""
        try:
            self._start(settings)
        except BaseException:
            self.close()
            raise

    def call(
        self, name: str, seed: int, args: list, kwargs: dict[str, Any], transcripts: Sequence[str]
    ) -> Any:
        """Return the output of the script's function `name`. An error has no word of `transcripts`.

        Raises `MemoryError` if the function ran out of memory, and otherwise `AuditError`.
        """
        request = "call", self._timeout, (name, seed, args, kwargs)
        reply = self._exchange(request, name, transcripts)
        if reply.get("is_out_of_memory"):
            raise MemoryError(f"{name} ran out of memory")
        return self._get_output(reply, name, transcripts)

    def _start(self, settings: WorkerSettings) -> None:
        timeout = LOAD_TIMEOUT_FACTOR * settings.timeout
        assert self._process.stdout
        # An interpreter's wrapper may print before the worker starts.
        is_ready = self._pipe_thread.submit(_read_until_ready, self._process.stdout)
        if not (self._wait(is_ready, timeout) and is_ready.result()):
            raise AuditError(
                f"{settings.interpreter} could not start the worker. It needs Python 3.9 or later, "
                f"with NumPy.\n{self._read_log(())}",
                code="script_not_started",
            )
        checkpoint = settings.checkpoint and str(settings.checkpoint)
        request = "load", timeout, (str(settings.path), settings.source, checkpoint)
        self._get_output(self._exchange(request, "load_model", ()), "load_model", ())

    def _exchange(self, request: tuple, name: str, transcripts: Sequence[str]) -> dict[str, Any]:
        """Return the reply to `request`. Raise `AuditError` if the worker dies or times out."""
        self._log.truncate(0)
        timeout, start_time = request[1], time.monotonic()
        reply = self._pipe_thread.submit(_send_request, self._process, request)
        if self._wait(reply, timeout) and not reply.exception():
            return reply.result()

        if time.monotonic() - start_time >= timeout:
            cause, code = f"timed out after {timeout:g} s. Fix it, or raise `timeout`", "timeout"
        else:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
            cause, code = f"crashed ({_describe_exit(self._process.poll())})", "crash"
        self.close()
        message = f"{name} of {self._path} {cause}. Finished work is kept."
        raise AuditError(f"{message}\n{self._read_log(transcripts)}", code=f"script_{code}")

    def _wait(self, future: Future, timeout: float) -> bool:
        """Return whether `future` finished before the worker ended or overran `timeout`.

        A dead worker's pipe stays open if the script has forked, so the process is polled.
        """
        deadline = time.monotonic() + timeout + GRACE_SECONDS
        try:
            while not wait([future], POLL_SECONDS).done:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    return False
        except BaseException:  # After Ctrl-C, the interpreter would wait for the pipe thread.
            self.close()
            raise
        return True

    def _get_output(self, reply: dict[str, Any], name: str, transcripts: Sequence[str]) -> Any:
        if "output" in reply:
            return reply["output"]
        message = f"{name} of {self._path} raised an exception. Finished work is kept."
        traceback = "".join(_redact(chunk, transcripts) for chunk in reply["traceback"])
        raise AuditError(f"{message}\n{traceback}", code="script_exception")

    def _read_log(self, transcripts: Sequence[str]) -> str:
        """Return the last lines that the worker printed during the current request."""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - MAX_LOG_BYTES, 0))
        lines = self._log.read().decode(errors="replace").splitlines()
        own_frame = f'  File "{Path(worker.__file__)}"'
        lines = [line for line in lines if line and not line.startswith((own_frame, "Extension"))]
        return "\n".join(_redact(line, transcripts) for line in lines[-MAX_LOG_LINES:])


def _enlarge_pipes(process: subprocess.Popen[bytes]) -> None:
    """Let a whole clip fit in each pipe, on Linux. `Popen(pipesize=)` would raise over a quota."""
    if sys.platform == "linux":
        import fcntl

        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def _read_until_ready(stream: IO[bytes]) -> bool:
    return any(line.endswith(worker.READY) for line in stream)


def _send_request(process: subprocess.Popen[bytes], request: tuple) -> dict[str, Any]:
    assert process.stdin and process.stdout
    worker.send(process.stdin, request)
    return pickle.load(process.stdout)


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    process.wait()
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()


def _describe_exit(status: int | None) -> str:
    if status is None or status >= 0:
        return f"exit status {status}"
    name = signal.strsignal(-status)
    return f"{name}, perhaps for lack of memory" if -status == signal.SIGKILL else str(name)


def _redact(text: str, transcripts: Sequence[str]) -> str:
    """Return `text` without words of `transcripts`, unless it is a frame of a traceback."""
    is_frame = text.startswith(('  File "', "Traceback (most recent call last):"))
    if is_frame or not transcripts:
        return text
    return "\n".join(redact_message(line, transcripts) for line in text.split("\n"))
