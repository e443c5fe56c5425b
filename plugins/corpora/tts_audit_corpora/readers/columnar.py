"""Reads rows from Parquet and Arrow files, and leaves their audio on disk until it is opened."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from tts_audit import InputError, convert_to_file_bytes
from tts_audit_corpora.readers.columns import Row, normalize_column_name
from tts_audit_corpora.readers.files import read_file_prefix
from tts_audit_corpora.readers.layout import check_row_count

# As `read_file_prefix` returns them, in lower case.
PARQUET_MAGIC = b"par1"
ARROW_MAGIC = b"\xff\xff\xff\xff"


class EmbeddedAudio:
    """Audio that `fetch` returns each time it is opened. It is pickled as its bytes."""

    def __init__(self, fetch: Callable[[], bytes]) -> None:
        self._fetch = fetch

    def __bytes__(self) -> bytes:
        return self._fetch()

    def __reduce__(self) -> tuple:
        return bytes, (self._fetch(),)


def is_columnar(file: Path) -> bool:
    """Return whether `file` is a Parquet or Arrow file."""
    return (
        read_file_prefix(file).startswith((PARQUET_MAGIC, ARROW_MAGIC))
        or file.suffix.lower() == ".parquet"
    )


def iter_columnar_rows(file: Path) -> Iterator[Row]:
    """Yield the rows of `file`, with an `EmbeddedAudio` in each audio column."""
    import pyarrow as pa

    fields: Any = next((batch.schema for batch in iter_record_batches(file, batch_size=1)), [])
    audio_columns = {}
    value_columns = []
    for field in fields:
        type_name = str(field.type)
        if "binary" in type_name or "sampling_rate:" in type_name:
            audio_columns[field.name] = SpooledAudioColumn(file, field.name)
        # A nested column of strings may contain the paths of other clips.
        elif not pa.types.is_nested(field.type) or "string" in type_name:
            value_columns.append(field.name)

    row_count = 0
    batch_size = 2**12 if value_columns else 16
    for batch in iter_record_batches(file, value_columns or [*audio_columns], batch_size):
        items = batch.select(value_columns).to_pylist() if value_columns else [{}] * len(batch)
        for item in items:
            clips = {
                name: EmbeddedAudio(partial(column.read, row_count))
                for name, column in audio_columns.items()
            }
            row_count += 1
            check_row_count(file, row_count)
            row = {normalize_column_name(name): value for name, value in (item | clips).items()}
            yield f"{file.name}, row {row_count}", row


def iter_record_batches(
    file: Path, columns: Sequence[str] | None = None, batch_size: int = 16
) -> Iterator[Any]:
    """Yield the `columns` of `file` as Arrow batches. `batch_size` applies only to Parquet."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        if read_file_prefix(file).startswith(ARROW_MAGIC):
            with pa.OSFile(str(file)) as stream:
                for batch in pa.ipc.open_stream(stream):
                    yield batch.select(columns or batch.schema.names)
        else:
            with ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
                check_row_count(file, table.metadata.num_rows)
                yield from table.iter_batches(batch_size, columns=columns, use_threads=False)
    except (pa.ArrowException, OSError):
        raise InputError(
            f"{file} is not a complete Parquet or Arrow file. Copy it again.", "corrupt_list"
        ) from None


class SpooledAudioColumn:
    """Random access to the audio in `column` of `file`, which can only be read sequentially.

    The first read copies the column to an anonymous temporary file, deleted when the process ends.
    """

    def __init__(self, file: Path, column: str) -> None:
        self._file = file
        self._column = column
        self._lock = threading.Lock()
        self._spool_file: IO[bytes] | None = None
        self._offsets = [0]

    def read(self, row_index: int) -> bytes:
        """Return the audio file bytes at the zero-based `row_index`."""
        with self._lock:
            if not self._spool_file:
                spool_file = tempfile.TemporaryFile()  # noqa: SIM115
                self._offsets = [0]
                for batch in iter_record_batches(self._file, [self._column]):
                    for value in batch.column(0):
                        spool_file.write(convert_to_file_bytes(value.as_py(), self._file.parent))
                        self._offsets.append(spool_file.tell())
                self._spool_file = spool_file
            self._spool_file.seek(self._offsets[row_index])
            return self._spool_file.read(self._offsets[row_index + 1] - self._offsets[row_index])
