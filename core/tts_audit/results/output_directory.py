"""The output directory: private, locked by one run at a time, and keeping earlier results."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from tts_audit.api.errors import AuditError, InputError
from tts_audit.api.hashing import compute_digest, content_hash
from tts_audit.results import ownership
from tts_audit.results.aliases import load_original_ids
from tts_audit.results.files import format_scores, read_results
from tts_audit.results.schema import Results, ScoreLine
from tts_audit.runtime.store import Store

MARKER_FILE, STORE_DIRECTORY, ARCHIVE_DIRECTORY = ".tts-audit", "store", "earlier"
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_output_directory(directory: Path) -> bool:
    """Return whether `directory` has the marker or, as a copy without dot files has, results."""
    with suppress(InputError):
        return (directory / MARKER_FILE).exists() or bool(read_results(directory))
    return False


def open_store_readonly(directory: Path) -> Store:
    """Return the store in `directory`. It writes nothing until `enable_writes` is called."""
    store_directory = directory / STORE_DIRECTORY
    nearest = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    existing = [path for path in (nearest, store_directory) if os.path.isdir(path)]  # noqa: PTH112
    if not all(os.access(path, os.R_OK | os.W_OK | os.X_OK) for path in existing):
        raise _build_read_only_error(directory)
    is_occupied = any(directory.iterdir()) if directory.is_dir() else directory.exists()
    if is_occupied and not is_output_directory(directory):
        raise InputError(
            f"output: {directory} holds other files; choose a new or empty directory",
            "output_not_empty",
        )
    return Store(store_directory, writable=False, initialize=partial(_initialize, directory))


@contextmanager
def lock_output_directory(directory: Path, initialize: bool = True) -> Iterator[Store]:
    """Lock `directory` and yield its store. With `initialize`, first create it as private."""
    open_store_readonly(directory)
    try:
        if initialize:
            _initialize(directory)
        lock = FileLock(directory / ".lock", blocking=False, mode=0o600).acquire()
    except Timeout:
        raise InputError(
            f"output: another run is using {directory}; wait for it, or choose another directory",
            "output_locked",
        ) from None
    except OSError:
        raise _build_read_only_error(directory) from None
    with lock:
        store = Store(directory / STORE_DIRECTORY)
        try:
            _clear_scratch(store)
            yield store
        except Exception as error:
            if isinstance(error, PermissionError) and str(directory) in str(error):
                raise _build_read_only_error(directory) from None
            # safetensors and torch report a full disk without an errno.
            if getattr(error, "errno", None) in DISK_FULL_ERRNOS or "No space left" in str(error):
                raise AuditError(
                    f"The disk of {directory} is full. Free some space, then run the same command "
                    "to resume.",
                    code="disk_full",
                ) from error
            raise
        finally:
            with suppress(OSError):
                _clear_scratch(store)


def write_results(
    store: Store, results: Results, scores: list[ScoreLine], report_names: Iterable[str]
) -> None:
    """Write results.json and scores.csv. Earlier ones are archived with their `report_names`."""
    directory, table = store.directory.parent, format_scores(scores).encode()
    _archive_previous_results(store, results, table, report_names)
    store.write(directory / "scores.csv", table)
    store.write(directory / "results.json", json.dumps(results, indent=1, allow_nan=False).encode())


def replace_file(path: Path, content: bytes) -> None:
    """Write `path` atomically, so that a failure keeps the old file. A new file is private."""
    try:
        with tempfile.TemporaryDirectory(prefix=".report-", dir=path.parent) as temporary_directory:
            draft = Path(temporary_directory, path.name)
            draft.touch(0o600)
            draft.write_bytes(content)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise _build_read_only_error(path.parent) from None
        raise AuditError(
            f"The disk of {path.parent} is full, so {path.name} is unchanged. Free some space.",
            code="disk_full",
        ) from error


def read_original_ids(directory: Path) -> dict[str, str]:
    """Return the id of each alias in the results in `directory`, which may be archived."""
    directory = directory.absolute()
    is_archived = directory.parent.name == ARCHIVE_DIRECTORY
    output_directory = directory.parent.parent if is_archived else directory
    with suppress(PermissionError):  # The results may be readable by more users than the store.
        return load_original_ids(Store(output_directory / STORE_DIRECTORY, writable=False))
    return {}


def _initialize(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o700)
    (directory / MARKER_FILE).touch(0o600)


def _build_read_only_error(directory: Path) -> InputError:
    return InputError(
        f"output: can't write to {directory}; allow writing there, or use another directory",
        "output_read_only",
    )


def _clear_scratch(store: Store) -> None:
    ownership.delete_paths([*ownership.find_store_paths(store, "scratch")], store.directory)
    ownership.remove_empty_directories(store.directory / "scratch", store.directory)


def _archive_previous_results(
    store: Store, results: Results, table: bytes, report_names: Iterable[str]
) -> None:
    """Copy the present results into the archive, unless they equal `results` and `table`."""
    directory = store.directory.parent
    if not (path := directory / "results.json").exists():
        return
    try:
        provenance = json.loads(path.read_bytes())["provenance"]
        config_digest = compute_digest(results["provenance"]["config"])
        has_same_config = compute_digest(provenance["config"]) == config_digest
        if has_same_config and (directory / "scores.csv").read_bytes() == table:
            return
        timestamp = "".join(filter(str.isalnum, provenance["finished"][:19]))
    except (ValueError, LookupError, TypeError, FileNotFoundError):
        timestamp = "damaged"
    archive = directory / ARCHIVE_DIRECTORY / f"{timestamp}-{content_hash(path)[:8]}"
    if not (archive / "results.json").exists():
        # results.json is copied last, since it marks a complete archive.
        for name in ("scores.csv", *report_names, "results.json"):
            if (directory / name).exists():
                store.write(archive / name, (directory / name).read_bytes())
