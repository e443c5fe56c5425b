"""The executor that runs everything in this process."""

from collections.abc import Iterator
from contextlib import contextmanager

from tts_audit.api.executor import Executor, Runner


class Local(Executor):
    """Runs one task at a time in this process, on one GPU or on the CPU."""

    name = "local"

    @contextmanager
    def start(self) -> Iterator[Runner]:
        """Yield a runner that calls the tasks one after the other."""
        yield lambda tasks: (task() for task in tasks)
