"""Copies some rows of a list in the list's own format, for `tts-audit holdout`."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tts_audit import AudioLink, InputError, Listing
from tts_audit_corpora.readers.cells import split_rows
from tts_audit_corpora.readers.columnar import iter_record_batches
from tts_audit_corpora.readers.columns import normalize_column_name
from tts_audit_corpora.readers.layout import read_list_text
from tts_audit_corpora.readers.links import select_link_columns
from tts_audit_corpora.readers.tables import JSON_START, DelimitedFormat, Table

RowKey = tuple[Path, int]
"""A list and a row number."""
Replacements = Mapping[RowKey, tuple[RowKey, Sequence[AudioLink]]]
"""For a row whose links are replaced: the row to copy them from, and those links."""

parse_json = partial(json.loads, strict=False)


def select_rows(
    table: Table, file: Path, keys: Collection[RowKey], replacements: Replacements
) -> str:
    """Return the text of the list `file` with only the rows in `keys`, and `replacements` made."""
    text = read_list_text(file)
    if re.match(r"\s*\[\s*\{", text):
        items = {(file, number): item for number, item in enumerate(parse_json(text), 1)}
        items |= {
            key: _copy_link_cells(items[key], items[donor], links)
            for key, (donor, links) in replacements.items()
        }
        kept_items = [item for key, item in items.items() if key in keys]
        return json.dumps(kept_items, ensure_ascii=False, indent=1)

    starts = {int(origin.rpartition(" ")[2]) for origin, _ in table.iter_rows(file, Listing())}
    rows: dict[RowKey, str] = {}
    header_key = key = (file, 0)
    for number, line in enumerate(text.rstrip("\n").split("\n"), 1):
        key = (file, number) if number in starts else key
        rows[key] = f"{rows.get(key, '')}{line}\n"
    if JSON_START.match(text):
        replace_cells = _replace_json_cells
    else:
        list_format = table.detect_format(file, text, Listing())
        replace_cells = partial(_replace_delimited_cells, list_format)
    rows |= {
        key: replace_cells(rows[key], rows[donor], links)
        for key, (donor, links) in replacements.items()
    }
    return "".join(row for key, row in rows.items() if key in keys or key == header_key)


def write_columnar(
    files: Sequence[Path], keys: Collection[RowKey], replacements: Replacements, path: Path
) -> None:
    """Write the rows of `files` that are in `keys` to Parquet, with `replacements` made."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    donor_keys = {donor for donor, _ in replacements.values()}
    donors = {}
    for batch_keys, batch in _iter_batches(files) if replacements else ():
        for index, key in enumerate(batch_keys):
            if key in donor_keys:
                donors[key] = batch.take([index]).to_pylist()[0]

    with ParquetWriter(path, next(iter_record_batches(files[0])).schema) as writer:
        for batch_keys, batch in _iter_batches(files):
            if any(key in replacements for key in batch_keys):
                items = dict(zip(batch_keys, batch.to_pylist(), strict=True))
                for key in items.keys() & replacements.keys():
                    donor, links = replacements[key]
                    items[key] = _copy_link_cells(items[key], donors[donor], links)
                batch = pa.RecordBatch.from_pylist(list(items.values()), batch.schema)
            writer.write(batch.filter([key in keys for key in batch_keys]))


def _iter_batches(files: Sequence[Path]) -> Iterator[tuple[list[RowKey], Any]]:
    """Yield the row keys and the data of each batch of the columnar `files`."""
    for file in files:
        start = 1
        for batch in iter_record_batches(file, batch_size=100):
            yield [(file, start + index) for index in range(len(batch))], batch
            start += len(batch)


def _copy_link_cells(
    item: Mapping[str, Any], donor: Mapping[str, Any], links: Sequence[AudioLink]
) -> dict[str, Any]:
    """Return `item` with the cells of `donor` that hold or describe `links`."""
    columns = select_link_columns(map(normalize_column_name, [*item, *donor]), links)
    copied = {
        name: value for name, value in donor.items() if normalize_column_name(name) in columns
    }
    kept = {k: v for k, v in item.items() if k in copied or normalize_column_name(k) not in columns}
    return kept | copied


def _replace_json_cells(row: str, donor: str, links: Sequence[AudioLink]) -> str:
    item, donor_item = (parse_json(line.lstrip("\ufeff")) for line in (row, donor))
    return json.dumps(_copy_link_cells(item, donor_item, links), ensure_ascii=False) + "\n"


def _replace_delimited_cells(
    list_format: DelimitedFormat, row: str, donor: str, links: Sequence[AudioLink]
) -> str:
    _, separator, names, quoting = list_format
    cells, donor_cells = (next(split_rows(text, separator, quoting))[1] for text in (row, donor))
    if any(cell.strip() for cell in (*cells[len(names) :], *donor_cells[len(names) :])):
        raise InputError(
            f"Can't replace `{links[0].column}` in a row that has more cells than the list has "
            f"columns. Put the transcripts that hold {separator!r} in quotes.",
            "extra_cells",
        )
    columns = select_link_columns(names, links)
    for index, name in enumerate(names):
        if name in columns:
            cells[index] = donor_cells[index]
    return separator.join(cells) + "\n"
