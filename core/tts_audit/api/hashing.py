"""Content hashes, which key the store, and the seeds that derive from them."""

import hashlib
import json
import sys
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import SupportsBytes

MIN_CACHED_FILE_BYTES = 2**24
"""The hash of a file of this size or more is cached until its inode, size or ctime changes."""


def compute_digest(*parts: object) -> str:
    """Return a hash of the JSON-serializable `parts`, as 32 hexadecimal digits."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    """Return a seed that depends only on `parts`. It has 31 bits, which every library accepts."""
    return int(compute_digest(*parts)[:8], 16) >> 1


def make_hash_sort_key(*seed: object) -> Callable[[str], str]:
    """Return a sort key that puts strings in a pseudorandom order determined by `seed`.

    The order is that of `compute_digest(compute_digest(*seed), name)`, inlined for speed.
    """
    prefix = f'["{compute_digest(*seed)}", '
    return lambda name: hashlib.sha256(f"{prefix}{json.dumps(name)}]".encode()).hexdigest()


def content_hash(source: Path | SupportsBytes | bytes) -> str:
    """Return the SHA-256 of `source`, a file or bytes.

    For a directory, return a hash of the names and contents of its non-hidden files.
    """
    if not isinstance(source, Path):
        return hashlib.sha256(bytes(source)).hexdigest()
    if source.is_dir():
        names = sorted(path.relative_to(source) for path in source.rglob("*") if path.is_file())
        visible = filter(_is_visible, names)
        return compute_digest([(name.as_posix(), content_hash(source / name)) for name in visible])
    file_stat = source.stat()
    if file_stat.st_size < MIN_CACHED_FILE_BYTES:
        return _hash_file.__wrapped__(source)
    return _hash_file(source, file_stat.st_ino, file_stat.st_size, file_stat.st_ctime_ns)


def compute_code_hash(component: object) -> str:
    """Return a hash of the packages or script directories that define `component`'s classes."""
    files: set[Path] = set()
    for name in {cls.__module__.partition(".")[0] for cls in type(component).__mro__}:
        if name in sys.stdlib_module_names or name == "pydantic":
            continue
        module = sys.modules.get(name)
        if not (file := getattr(module, "__file__", None)):
            # Interactive code has no file to hash, so it never matches a previous run.
            return uuid.uuid4().hex
        files.update(Path(file).parent.glob("**/*.py" if hasattr(module, "__path__") else "*.py"))
    return compute_digest([content_hash(file) for file in sorted(files)])


def _is_visible(path: Path) -> bool:
    return not any(part.startswith((".", "__pycache__")) for part in path.parts)


@cache
def _hash_file(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
