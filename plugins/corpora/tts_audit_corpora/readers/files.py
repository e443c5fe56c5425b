"""Finds files by extension, by their first bytes, and by the paths in a list."""

import gzip
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from tts_audit import Listing
from tts_audit_corpora.readers.layout import InvalidRowError, add_note, normalize_text

AUDIO_EXTENSIONS = (
    "wav|wave|w64|flac|mp3|m4a|m4b|mp4|mov|3gp|aac|ogg|oga|opus|webm|mka|mkv|aif|aiff|aifc|caf|au"
    "|sph|wma|amr|wv"
)
AUDIO_NAME = re.compile(rf"\.(?:{AUDIO_EXTENSIONS})$", re.IGNORECASE)
ABSOLUTE_PATH = re.compile(r"[A-Za-z]:/|/")
CLIP_DIRECTORIES = ("", "wavs", "wav", "audio", "audios", "clips")


def is_audio(name: str) -> bool:
    """Return whether the file name `name` has an audio extension."""
    return bool(AUDIO_NAME.search(name))


def strip_audio_extension(name: str) -> str:
    """Return `name` without its audio extension. Any other suffix is kept."""
    return AUDIO_NAME.sub("", name)


def list_directory(directory: Path) -> list[str]:
    """Return the sorted entry names of `directory`, or an empty list if it is not a directory."""
    try:
        return sorted(entry.name for entry in os.scandir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk_directory(root: Path, listing: Listing) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` with its file names, sorted and without hidden entries.

    Symbolic links are followed. Errors and repeated directories are reported in `listing`.
    """

    def report_error(error: OSError) -> None:
        listing.problems.append(f"{error.filename}: can't list the directory: {error.strerror}")

    visited = set()
    for parent, subdirectories, names in os.walk(root, onerror=report_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            listing.notes.append(f"Left out, as a second path to the same directory: {parent}")
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__MACOSX"))
        )
        yield Path(parent), sorted(name for name in names if not name.startswith("."))


def contains_file(root: Path, pattern: str) -> bool:
    """Return whether a file name in the first 12 directories under `root` matches `pattern`."""
    directories = islice(walk_directory(root, Listing()), 12)
    return any(any(map(re.compile(pattern).fullmatch, names)) for _, names in directories)


def read_file_prefix(file: Path) -> bytes:
    """Return the first 8 KiB of `file` for matching ASCII patterns, or b"" if it is unreadable.

    The result is decompressed, in lower case, and without the zero bytes of UTF-16.
    """
    if not file.is_file():
        return b""
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            return stream.read(2**13).replace(b"\0", b"").lower()
    except (OSError, EOFError, zlib.error):
        return b""


def _expand_home(name: str) -> str:
    """Return the path `name` with a leading "~/" replaced by the home directory."""
    return f"{Path.home()}{name[1:]}" if name.startswith("~/") else name


def _casefold_name(name: str) -> str:
    """Return `name` in NFC and case-folded."""
    return unicodedata.normalize("NFC", name).casefold()


class AudioFinder:
    """Resolves listed paths, ignoring case, Unicode normalization and a missing extension.

    A path is tried under each of `roots` in order. The fallback is its longest suffix that matches
    exactly one file near the first root. With `any_extension`, the extension may differ too.
    """

    def __init__(self, roots: Sequence[Path], any_extension: bool = False) -> None:
        self.roots, self.any_extension = roots, any_extension
        self._get_search_directories = cache(self._list_search_directories)
        self._index_by_directory: dict[Path, dict[str, list[str]]] = {}
        self._listed_name_by_file: dict[Path, str] = {}
        self._relocated_origins: list[str] = []
        self._converted_origins: list[str] = []

    def find(self, name: str, origin: str) -> Path:
        """Return the file for the path `name` in the row at `origin`.

        If it does not exist, return its expected path: the core reports missing audio.
        """
        name = name.strip().replace("\\", "/")
        if not name:
            raise InvalidRowError("it names no audio file")
        if not normalize_text(name).isprintable() or "\0" in name or len(name) > 4096:
            raise InvalidRowError("its audio is not a file name")
        if "://" in name:
            raise InvalidRowError("its audio is a URL; download it and list the file")
        name = _expand_home(name)
        if file := self._search(name, origin):
            return file
        if self.any_extension and (file := self._search(strip_audio_extension(name), origin)):
            self._converted_origins.append(origin)
            return file
        # It may be a transcript, which must not appear in a message about a missing file.
        if " " in name and not is_audio(name):
            raise InvalidRowError(
                "its audio names no file; check the path and the order of the columns"
            )
        return self.roots[0] / name

    def find_linked_file(self, name: str) -> Path | None:
        """Return the file that `name` means, or None. Unlike `find`, it logs and raises nothing."""
        name = _expand_home(name.replace("\\", "/"))
        try:
            return self._search(name, None)
        except (InvalidRowError, OSError, ValueError):
            return None

    def derive_id(self, name: str, file: Path) -> str:
        """Return a record id for `file`, listed as `name`.

        The id does not change when the corpus is moved, and never includes the home directory.
        """
        name = name.strip().replace("\\", "/").removeprefix("./")
        if ABSOLUTE_PATH.match(name) or name.startswith("~/"):
            common_ancestors = (
                directory for directory in file.parents if self.roots[0].is_relative_to(directory)
            )
            base_directories = [next(common_ancestors, file.parent)]
            if Path.home() in file.parents:
                base_directories.append(Path.home())
            deepest_base = max(base_directories, key=lambda base: len(base.parts))
            name = file.relative_to(deepest_base).as_posix()
        return unicodedata.normalize("NFC", strip_audio_extension(name))

    def add_notes(self, listing: Listing) -> None:
        """Add notes to `listing` for the rows that a fallback resolved."""
        add_note(
            listing, "Found near the list, by the end of the listed path", self._relocated_origins
        )
        add_note(
            listing, "Found with another extension than the listed one", self._converted_origins
        )

    def _search(self, name: str, origin: str | None) -> Path | None:
        """Return the file for `name`, or None. With an `origin`, validate and record a fallback."""
        parent, slash, file_name = name.rpartition("/")
        for rank, directories in enumerate(self._get_search_directories(parent + slash)):
            entries = (self._find_entry(directory, file_name) for directory in directories)
            files = [entry for entry in entries if entry]
            if files and origin is not None and rank >= len(self.roots):
                if not all(files[0].samefile(other) for other in files[1:]):
                    raise InvalidRowError(
                        "several files near the list could be its audio; set `audio_folder`"
                    )
                if self._listed_name_by_file.setdefault(files[0], name) != name:
                    raise InvalidRowError(
                        "the end of its path is also another row's; set `audio_folder`"
                    )
                self._relocated_origins.append(origin)
            if files:
                return files[0]
        return None

    def _list_search_directories(self, name: str) -> list[list[Path]]:
        """Return the candidates for the listed directory `name`, in groups of falling priority."""
        parts, first_root = Path(name).parts, self.roots[0]
        groups = [self._resolve_directories([root], parts) for root in self.roots]
        if parts and any(groups):  # The directory exists, so a file that is not in it is missing.
            return groups
        children = [first_root / child for child in CLIP_DIRECTORIES]
        siblings = [first_root.parent / child for child in CLIP_DIRECTORIES]
        base_directories = [*children, *siblings, *first_root.parents[1:3]]
        suffixes = (parts[index:] for index in range(len(parts)) if parts[index].strip("/"))
        groups += [self._resolve_directories(base_directories, suffix) for suffix in suffixes]
        return [
            *groups,
            self._resolve_directories(children, ()),
            self._resolve_directories(siblings, ()),
        ]

    def _resolve_directories(
        self, base_directories: Sequence[Path], parts: Sequence[str]
    ) -> list[Path]:
        """Return the existing directories at the relative path `parts` under `base_directories`."""
        resolved = []
        for directory in base_directories:
            for part in parts:
                exact = directory / part
                if os.access(exact, os.F_OK):
                    directory = exact
                else:
                    directory = self._find_entry(directory, part) or exact
            if os.path.isdir(directory):  # noqa: PTH112
                resolved.append(directory)
        return resolved

    def _find_entry(self, directory: Path, name: str) -> Path | None:
        """Return the entry of `directory` that matches `name`, or None. Raise if several match."""
        # Try the exact name first, to avoid indexing a directory with millions of files.
        if is_audio(name) and os.access(exact := directory / name, os.F_OK):
            return exact
        if (index := self._index_by_directory.get(directory)) is None:
            index = self._index_by_directory[directory] = _index_directory(directory)
        matches = index.get(_casefold_name(name), [])
        if name in matches:
            return directory / name
        if len(matches) > 1:
            raise InvalidRowError(f"its audio could be {' or '.join(matches)}; give the exact name")
        return directory / matches[0] if matches else None


def _index_directory(directory: Path) -> dict[str, list[str]]:
    """Return the entry names of `directory` by case-folded name, with and without extension."""
    index: dict[str, list[str]] = {}
    try:
        names = list_directory(directory)
    except OSError:  # The core reports each of its files, with the cause.
        return index
    for name in names:
        folded = _casefold_name(name)
        for key in {folded, strip_audio_extension(folded)}:
            index.setdefault(key, []).append(name)
    return index
