"""The reader for records that are passed as Python objects."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from tts_audit import Listing, Record, convert_to_file_bytes
from tts_audit_corpora.readers.columnar import EmbeddedAudio
from tts_audit_corpora.readers.columns import normalize_column_name
from tts_audit_corpora.readers.layout import InvalidRowError
from tts_audit_corpora.readers.manifest import Manifest


class InMemory(Manifest):
    """In Python, a list of `Record`s or of mappings, or a Hugging Face `datasets.Dataset`."""

    name = "records"

    items: SkipJsonSchema[Any] = Field(exclude=True)
    """Each has `audio` (a path, bytes, or samples with their rate), `text` and any `speaker`."""
    path: Path = Field(default_factory=Path.cwd, exclude=True)
    """The directory that audio paths are relative to."""

    @classmethod
    def infer_options(cls, value: object) -> dict[str, Any] | None:
        """Return the options that wrap `value` if it is an iterable of items, or else None."""
        if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
            return {"items": value}
        return None

    @classmethod
    def get_match_priority(cls, path: Path) -> int:
        return 0

    def iter_records(self, listing: Listing) -> Iterator[Record]:
        finder = self.make_finder(self.audio_folder or self.path)
        for number, item in enumerate(self._iter_items(), 1):
            origin = f"record {number}"
            try:
                if isinstance(item, Record):
                    yield item
                elif isinstance(item, Mapping):
                    yield self.parse_record(_convert_to_row(item), origin, finder, listing)
                else:
                    raise InvalidRowError(
                        "it is not a `Record`, or a mapping of audio, text and speaker"
                    )
            except InvalidRowError as error:
                listing.problems.append(f"{origin}: {error}")

    def _iter_items(self) -> Iterator[Any]:
        """Yield the `items`. The audio of a `datasets.Dataset` is neither decoded nor copied."""
        if not hasattr(self.items, "select_columns"):
            yield from self.items
            return
        audio_column = self.audio_column or "audio"
        table = self.items.with_format("arrow").select_columns(audio_column)
        for index, item in enumerate(self.items.with_format(None).remove_columns(audio_column)):
            yield {**item, audio_column: EmbeddedAudio(partial(_read_audio_cell, table, index))}


def _convert_to_row(item: Mapping[str, Any]) -> dict[str, Any]:
    """Return `item` with normalized column names, and in-memory audio as `EmbeddedAudio`."""
    row = {
        normalize_column_name(key): str(value) if isinstance(value, Path) else value
        for key, value in item.items()
    }
    if not isinstance(row.get("audio", ""), str | EmbeddedAudio):
        row["audio"] = EmbeddedAudio(partial(convert_to_file_bytes, row["audio"], Path.cwd()))
    return row


def _read_audio_cell(table: Any, row_index: int) -> bytes:
    """Return the audio file bytes at `row_index` of the one-column dataset `table`."""
    value = table[row_index].column(0)[0].as_py()
    return convert_to_file_bytes({"path": value} if isinstance(value, str) else value, Path.cwd())
