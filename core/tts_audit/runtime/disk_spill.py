"""Spills values to disk when a large audit has too many for memory: examples, row summaries."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

MAX_BYTES = 2**28


@dataclass(frozen=True, slots=True)
class _SpillHandle:
    file: IO[bytes]
    offset: int


class SpillBuffer:
    """Above `MAX_BYTES`, pickles values to an anonymous temporary file.

    The file is deleted with the last handle.
    """

    def __init__(self) -> None:
        self._byte_count = 0

    def add(self, value: Any) -> Any:
        """Return `value` itself or, if it was spilled, a handle for `load_spilled`."""
        # A value that can't be pickled stays in memory.
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            self._byte_count += len(data := pickle.dumps(value))
            if self._byte_count > MAX_BYTES:
                value = _SpillHandle(self._file, self._file.seek(0, os.SEEK_END))
                self._file.write(data)
        return value

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()


def load_spilled(values: Iterable[Any]) -> Sequence[Any]:
    """Return the originals of `values`, which are results of `SpillBuffer.add`.

    A spilled value is read from disk on each access.
    """
    items = list(values)
    return _LazySequence(items) if any(isinstance(item, _SpillHandle) for item in items) else items


@dataclass(frozen=True)
class _LazySequence(Sequence[Any]):
    items: list[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(item := self.items[index], _SpillHandle):
            item.file.seek(item.offset)
            return pickle.load(item.file)
        return load_spilled(item) if isinstance(index, slice) else item
