"""The reader for Hugging Face datasets, and other Parquet files with embedded audio."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo, model_validator

from tts_audit import InputError, Listing, limit_hub_timeouts
from tts_audit_corpora.readers.columnar import is_columnar
from tts_audit_corpora.readers.columns import SPEAKER_COLUMNS, Row
from tts_audit_corpora.readers.layout import add_note
from tts_audit_corpora.readers.manifest import Manifest

SHARD_NAME = re.compile(r"(?!cache-|metadata\.)([^.].*\.(parquet|arrow)|parquet_\d+\.tar)")


class HuggingFace(Manifest):
    """A Hugging Face dataset: Parquet shards, a `save_to_disk` directory, or a hub name."""

    name = "huggingface"

    split: str | None = None
    """The split to read, such as `test` or `en/train`. By default `train`, or the only one."""

    @model_validator(mode="before")
    @classmethod
    def _download_hub_dataset(cls, raw: Any, info: ValidationInfo) -> Any:
        """Replace a hub name in `raw["path"]` with the directory that it is downloaded to."""
        directory = (info.context or {}).get("directory", Path.cwd())
        if isinstance(raw, Mapping) and cls.can_fetch(str(raw.get("path")), directory):
            return {**raw, "path": _download_split(str(raw["path"]), raw.get("split"))}
        return raw

    @classmethod
    def can_fetch(cls, name: str, base_directory: Path) -> bool:
        """Return whether `name` is a hub name and not a mistyped path.

        It must have no file extension, and its first component must not exist in `base_directory`.
        """
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not re.search(r"\.[a-z]+$", name)
        return bool(is_hub_name) and not (base_directory / name.partition("/")[0]).exists()

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return 20 * (any(_iter_shards(path)) if path.is_dir() else is_columnar(path))

    def select_lists(self, listing: Listing) -> list[Path]:
        names = [file.relative_to(self.path).as_posix() for file in _iter_shards(self.path)]
        selected, other_splits = _select_split(names, self.split, str(self.path))
        add_note(listing, "Read one part alone. Set `split` for another", other_splits)
        return [self.path / name for name in selected]

    def iter_rows(self, file: Path, listing: Listing) -> Iterator[Row]:
        """Yield the rows of `file`. As in Orpheus's and CSM's trainers, `source` is a speaker."""
        rows = super().iter_rows(file, listing)
        first_row = next(rows, None)
        if first_row is None:
            return
        names = first_row[1].keys()
        has_speaker_column = self.speaker_column or names & SPEAKER_COLUMNS
        source_is_speaker = "source" in names and not has_speaker_column
        message = "The column `source` is read as the speaker"
        if source_is_speaker and message not in listing.notes:
            listing.notes.append(message)
        for origin, row in chain([first_row], rows):
            yield origin, {"speaker": row.pop("source"), **row} if source_is_speaker else row


def _iter_shards(directory: Path) -> Iterator[Path]:
    """Yield the shard files at most two directory levels below `directory`."""
    for depth in range(3):
        for extension in ("parquet", "arrow", "tar"):
            files = directory.glob(f"{'*/' * depth}*.{extension}")
            yield from (file for file in files if SHARD_NAME.fullmatch(file.name))


def _select_split(
    names: Iterable[str], split: str | None, dataset_name: str
) -> tuple[list[str], list[str]]:
    """Return the shards of `split` among the file names `names`, and the other splits' names."""
    shards_by_split = defaultdict(list)
    for name in sorted(names):
        split_name = re.sub(r"[-_/]?\d+(-of-\d+)?(-[\da-f]+)?\.\w+$|\.\w+$", "", name)
        shards_by_split[split_name].append(name)
    split_names = list(shards_by_split)
    candidates = [name for name in split_names if f"/{split or 'train'}/" in f"/{name}/"]
    if not candidates and not split:
        candidates = split_names
    if len(candidates) != 1:
        choices = ", ".join(split_names[:20])
        hint = f"Set `split` to one of {choices}" if split_names else "It has no shards"
        raise InputError(
            f"{dataset_name}: can't determine which split to read. {hint}.", "ambiguous_split"
        )
    selected = candidates[0]
    return shards_by_split[selected], [name for name in split_names if name != selected]


def _download_split(name: str, split: str | None) -> Path:
    """Download `split` of the hub dataset `name`, and return its directory.

    For a dataset in another format, the hub's Parquet conversion is used.
    """
    from huggingface_hub import list_repo_files, snapshot_download

    limit_hub_timeouts()
    try:
        for revision in ("main", "refs/convert/parquet"):
            files = list_repo_files(name, repo_type="dataset", revision=revision)
            if shards := [file for file in files if SHARD_NAME.fullmatch(Path(file).name)]:
                break
        selected_shards = _select_split(shards, split, name)[0]
        repository_options: dict[str, Any] = {"repo_type": "dataset", "revision": revision}
        return Path(snapshot_download(name, allow_patterns=selected_shards, **repository_options))
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:150]
        raise ValueError(
            f"{name} does not exist here, and can't be downloaded as a hub data set ({cause})"
        ) from None
