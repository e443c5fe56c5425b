"""The Ray actor that runs in each worker process."""

import os
import socket
import traceback
from pathlib import Path
from typing import Any

from ray import cloudpickle

from tts_audit import AuditError


class Worker:
    """A long-lived actor, so that a model loaded by one task stays in memory for the next."""

    def __init__(self) -> None:
        # Discard stdout and stderr: Ray writes them to log files, and some models print
        # transcripts.
        with Path(os.devnull).open("w") as null_device:
            for file_descriptor in (1, 2):
                os.dup2(null_device.fileno(), file_descriptor)

    def check_health(self, probe_directory: Path | None, marker_name: str) -> str:
        """Create the file `marker_name` in `probe_directory` if writable. Return the hostname."""
        if probe_directory and os.access(probe_directory, os.W_OK):
            (probe_directory / marker_name).touch()
        return socket.gethostname()

    def run(self, pickled_task: bytes) -> tuple[Any, Exception | None]:
        """Run `pickled_task`, and return `(result, None)` or `(None, error)`.

        The error is returned because Ray would wrap a raised one and log its message.
        """
        try:
            return _unpickle_task(pickled_task)(), None
        except Exception as error:
            return None, _make_picklable(error)


def _unpickle_task(pickled_task: bytes) -> Any:
    try:
        return cloudpickle.loads(pickled_task)
    except (ImportError, AttributeError) as error:
        raise AuditError(
            f"The Ray worker on {socket.gethostname()} can't load its task ({error}). Install the "
            "same tts-audit and plugins on every node.",
            code="task_load_failed",
        ) from None


def _make_picklable(error: Exception) -> Exception:
    """Return a picklable copy of `error`, with its traceback unless it is an `AuditError`."""
    try:
        copy = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error_type = AuditError if isinstance(error, AuditError) else RuntimeError
        copy = error_type(f"{type(error).__name__}: {error}")
    if not isinstance(error, AuditError):
        copy.add_note("In a Ray worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    return copy
