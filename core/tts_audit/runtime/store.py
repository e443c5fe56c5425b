"""The content-addressed store: finished work, keyed by a hash of all its inputs."""

import json
import os
import tempfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

Entry = dict[str, Any]
"""Arrays and JSON-like values, by name."""


def make_private_directory(directory: Path) -> Path:
    """Create `directory` and its missing parents with mode 0700, and return it."""
    if not directory.is_dir():
        make_private_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)
    return directory


@dataclass
class Store:
    """A directory of entries by kind and key. Writes are atomic; a corrupt entry is a miss."""

    directory: Path
    writable: bool = True
    initialize: Callable[[], None] | None = None
    """For a read-only store: creates its directory. `enable_writes` calls it."""

    def enable_writes(self) -> None:
        """Make the store writable if it has `initialize`. Call this before expensive work."""
        if self.initialize:
            self.initialize()
            self.writable, self.initialize = True, None

    @property
    def scratch(self) -> Path:
        """The directory for temporary files. Each run empties it."""
        return make_private_directory(self.directory / "scratch")

    def get(self, kind: str, key: str) -> Entry | None:
        """Return the entry for `kind` and `key`, or None if it is missing or corrupt."""
        try:
            data = self._get_path(kind, key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if data[-4:] != _compute_checksum(key, payload := data[:-4]):
            return None
        entry = load(payload)
        return {**json.loads(entry.pop("values").tobytes()), **entry}

    def put(self, kind: str, key: str, entry: Mapping[str, Any]) -> None:
        """Write `entry` under `kind` and `key`. A read-only store ignores the call."""
        if not self.writable:
            return
        arrays = {
            name: np.ascontiguousarray(value)
            for name, value in entry.items()
            if isinstance(value, np.ndarray)
        }
        values = json.dumps(
            {name: value for name, value in entry.items() if name not in arrays}
        ).encode()
        payload = save({**arrays, "values": np.frombuffer(values, np.uint8)})
        self.write(self._get_path(kind, key), payload + _compute_checksum(key, payload))

    def get_mtime(self, kind: str, key: str) -> float | None:
        """Return the modification time of the entry for `kind` and `key`, or None if missing."""
        try:
            return self._get_path(kind, key).stat().st_mtime
        except OSError:
            return None

    def get_time(self) -> float:
        """Return the current time of the store's file system, which may be on another machine."""
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            return os.fstat(file.fileno()).st_mtime

    def write(self, path: Path, data: bytes) -> None:
        """Atomically replace the file `path`, on the store's file system, with `data`."""
        descriptor, temporary_path = tempfile.mkstemp(dir=self.scratch)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        make_private_directory(path.parent)
        Path(temporary_path).replace(path)

    def _get_path(self, kind: str, key: str) -> Path:
        return self.directory.joinpath(kind, key[:2], key)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(key.encode())).to_bytes(4)
