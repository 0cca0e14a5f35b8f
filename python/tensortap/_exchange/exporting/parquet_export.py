"""Writes scalars and statistics as one Parquet file.

docs/internals/export-formats.md has the columns.
"""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.options import ExportOptions
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.exporting.table_columns import Coded, Column, Table
from tensortap._exchange.layout import COUNTS

_INTEGERS = ("rank", "step", "call", "attempt", "ns_since_epoch", "index")
_TYPES = {
    **dict.fromkeys(("name", "mode", "kind", "dtype"), pa.string()),
    **dict.fromkeys(_INTEGERS + COUNTS, pa.int64()),
    "lossy": pa.bool_(),
    "shape": pa.list_(pa.int64()),
    "values": pa.list_(pa.float64()),
}


def _as_utf8(text: str) -> str:
    """A C++ trainer's mode may be any bytes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _as_array(column: Column, data_type: pa.DataType) -> pa.Array:
    if not isinstance(column, Coded):
        return pa.array(column, data_type)
    items = [_as_utf8(item) if isinstance(item, str) else item for item in column.items]
    return pa.array(items, data_type).take(column.codes)


def write(selection: Selection, options: ExportOptions) -> list[Path]:
    table = Table(selection)
    schema = pa.schema((column, _TYPES.get(column, pa.float64())) for column in table.columns)
    # Measurements and times seldom repeat, and looking for repeats takes longer than writing.
    repeating = [column for column in _TYPES if column != "ns_since_epoch"]
    with (
        draft_of_out(options) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer,
    ):
        for block in table.blocks():
            if len(block[0]):
                writer.write_table(
                    pa.table(list(map(_as_array, block, schema.types)), schema=schema)
                )
    return [options.out]
