"""Deletes the audio, transcripts and models of an output directory, and keeps its results."""

from collections.abc import Iterable
from pathlib import Path

from tts_audit.api.errors import InputError
from tts_audit.pipeline.reporters import Reporter, create_reporters
from tts_audit.results import ownership
from tts_audit.results.loader import load
from tts_audit.results.output_directory import (
    ARCHIVE_DIRECTORY,
    STORE_DIRECTORY,
    is_output_directory,
    lock_output_directory,
)
from tts_audit.runtime.store import Store

MODELS_LABEL = "fine-tuned models"


def summarize_private_files(directory: Path) -> dict[str, tuple[int, int]]:
    """Return the count and the bytes of each kind of file that `delete_private_files` deletes."""
    if not is_output_directory(directory):
        raise InputError(
            f"{directory} is not an output directory of tts-audit, so nothing was deleted.",
            "not_an_output_directory",
        )
    store = Store(directory / STORE_DIRECTORY, writable=False)
    paths = [*ownership.find_store_paths(store)]
    models = [path for path in paths if path.parent == store.directory / "models"]
    generations = [path for path in paths if path.is_relative_to(store.directory / "generations")]
    others = set(paths).difference(models, generations)
    others.update(*(reporter.list_private_files(directory) for reporter in create_reporters()))
    return {
        MODELS_LABEL: (len(models), _sum_sizes(models)),
        "generations": (len(generations), _sum_sizes(generations)),
        "other audio, transcripts and measurements": (0, _sum_sizes(others)),
    }


def delete_private_files(directory: Path) -> list[Path]:
    """Delete the private files that tts-audit wrote in `directory`.

    Return the files that remain in the private subdirectories, since it did not write them.
    """
    reporters = create_reporters()
    with lock_output_directory(directory, initialize=False) as store:
        for reporter in reporters:
            ownership.delete_paths(reporter.list_private_files(directory), directory)
            _rewrite_reports(reporter, store)
        ownership.delete_paths([*ownership.find_store_paths(store)], directory)
        for kind in ("models", "resume", "scratch"):
            ownership.remove_empty_directories(store.directory / kind, directory)
    names = [STORE_DIRECTORY, *filter(None, (r.private_directory for r in reporters))]
    remaining = (path for name in names for path in (directory / name).rglob("*"))
    return sorted(path for path in remaining if not path.is_dir())


def _rewrite_reports(reporter: Reporter, store: Store) -> None:
    """Render again each present or archived file of `reporter` that embeds private data."""
    directory, name = store.directory.parent, reporter.file_name
    paths = [*directory.glob(name), *directory.glob(f"{ARCHIVE_DIRECTORY}/*/{name}")]
    for path in filter(reporter.has_private_data, paths):
        try:
            store.write(path, reporter.render(load(path.parent)).encode())
        except InputError:  # Its results are damaged, and its audio must not remain.
            path.unlink()


def _sum_sizes(paths: Iterable[Path]) -> int:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sum(file.stat().st_size for file in files if file.is_file())
