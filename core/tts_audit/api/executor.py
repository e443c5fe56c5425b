"""Executors, which run an audit's tasks."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tts_audit.api.component import Component

Task = Callable[[], Any]
"""A picklable, idempotent unit of work. Its model stays cached in the process for the next task.

It reads and writes its `store.directory`, which must be accessible to every worker.
"""

Runner = Callable[[Sequence[Task]], Iterator[Any]]
"""Runs independent tasks and yields their results in any order. A task's exception propagates."""


class Executor(Component):
    """Runs the tasks of an audit: fine-tunes, and batches of generations and comparisons."""

    kind = "executor"

    @abstractmethod
    def start(self) -> AbstractContextManager[Runner]:
        """Return a context manager that starts the workers, yields a `Runner`, and stops them."""
