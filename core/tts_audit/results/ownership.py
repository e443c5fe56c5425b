"""Identifies the files that tts-audit wrote in an output directory. No other file is deleted."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tts_audit.runtime.store import Store

DIGEST = "[0-9a-f]{32}"
STORE_PATH = re.compile(
    rf"[a-z_]+/(?P<prefix>[0-9a-f]{{2}})/(?P=prefix)[0-9a-f]{{30}}'*"  # `Store.put`
    rf"|(models|resume|scratch)/{DIGEST}"
    rf"|evened/{DIGEST}\.wav"
    r"|scratch/tmp[a-z0-9_]{8}"  # `tempfile`
)
"""A file or a whole directory that a release writes, relative to the store."""


def find_store_paths(store: Store, subdirectory: str = "") -> Iterator[Path]:
    """Yield the files and whole directories that tts-audit wrote in `subdirectory` of `store`."""
    for parent, directories, files in os.walk(store.directory / subdirectory):
        prefix = Path(parent).relative_to(store.directory).parts
        owned = {name for name in directories + files if _is_store_path(store, (*prefix, name))}
        directories[:] = [name for name in directories if name not in owned]
        yield from (Path(parent, name) for name in owned)


def _is_store_path(store: Store, parts: tuple[str, ...]) -> bool:
    if STORE_PATH.fullmatch("/".join(parts)):
        return True
    # A plugin's fingerprint is a key of any form. The checksum identifies such an entry.
    key = "/".join(parts[2:])
    has_entry_layout = (
        bool(key) and parts[1] == key[:2] and store.directory.joinpath(*parts).is_file()
    )
    return has_entry_layout and store.get(parts[0], key) is not None


def delete_paths(paths: Iterable[Path], root: Path) -> None:
    """Delete `paths` in order, then their parent directories below `root` that became empty."""
    parents = set()
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        parents.add(path.parent)
    for parent in parents:
        remove_empty_directories(parent, root)


def remove_empty_directories(directory: Path, root: Path) -> None:
    """Remove `directory` and its parents below `root`, up to the first that is not empty."""
    with suppress(OSError):
        while directory != root:
            with suppress(FileNotFoundError):
                directory.rmdir()
            directory = directory.parent
