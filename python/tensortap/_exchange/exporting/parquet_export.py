"""Writes scalars and statistics as one Parquet file. docs/export-formats.md has the columns."""

import argparse
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tensortap._exchange.exporting import table_rows
from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.selection import Selection

_ROWS_IN_A_GROUP = 1 << 15
_INTEGERS = ("rank", "step", "call", "attempt", "ns_since_epoch")
_COUNTS = ("count", "nan", "posinf", "neginf", "zero")
_TYPES = {
    **dict.fromkeys(("name", "mode", "kind", "dtype"), pa.string()),
    **dict.fromkeys(_INTEGERS + _COUNTS, pa.int64()),
    "lossy": pa.bool_(),
    "shape": pa.list_(pa.int64()),
}
_SCHEMA = pa.schema((column, _TYPES.get(column, pa.float64())) for column in table_rows.COLUMNS)


def _as_utf8(text: str) -> str:
    """A C++ trainer's mode may be any bytes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def write(selection: Selection, options: argparse.Namespace) -> list[Path]:
    rows = table_rows.rows(selection, _as_utf8)
    with (
        draft_of_out(options) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, _SCHEMA) as writer,
    ):
        while group := list(islice(rows, _ROWS_IN_A_GROUP)):
            writer.write_table(pa.table(list(map(list, zip(*group, strict=True))), schema=_SCHEMA))
    return [options.out]
