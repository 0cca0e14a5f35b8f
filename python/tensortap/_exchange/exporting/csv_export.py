"""Writes scalars and statistics as one CSV file.

docs/internals/export-formats.md has the columns.
"""

import csv
import re
from pathlib import Path

from tensortap._exchange.escaping import escape
from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.options import ExportOptions
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.exporting.table_columns import Coded, Column, Table

# Quotes do not stop a spreadsheet from running a cell.
_UNSAFE = re.compile(
    r"""%
      | ^[=+\-@\ "'\uff1d\uff0b\uff0d\uff20]  # begins a formula, or is stripped from before one
      | ;                                     # begins a new cell where the comma is decimal
    """,
    re.VERBOSE,
)
_ROWS_AS_OBJECTS = 1 << 12


def _cells(column: Column, rows: slice) -> list[object]:
    """None for what is empty."""
    if not isinstance(column, Coded):
        return list(column[rows].tolist())
    codes = column.codes[rows].tolist()
    items = {code: column.items[code] for code in set(codes)}
    safe = {code: escape(x, _UNSAFE) if isinstance(x, str) else x for code, x in items.items()}
    return [safe[code] for code in codes]


def write(selection: Selection, options: ExportOptions) -> list[Path]:
    table = Table(selection)
    with draft_of_out(options) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.columns)
        for block in table.blocks():
            for start in range(0, len(block[0]), _ROWS_AS_OBJECTS):
                rows = slice(start, start + _ROWS_AS_OBJECTS)
                writer.writerows(zip(*(_cells(column, rows) for column in block), strict=True))
    return [options.out]
