"""Writes scalars and statistics as one CSV file. docs/export-formats.md has the columns."""

import argparse
import csv
import re
from pathlib import Path

from tensortap._exchange.escaping import escape
from tensortap._exchange.exporting import table_rows
from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.selection import Selection

# Quotes do not stop a spreadsheet from running a cell.
_UNSAFE = re.compile(
    r"""%
      | ^[=+\-@\ "'\uff1d\uff0b\uff0d\uff20]  # begins a formula, or is stripped from before one
      | ;                                     # begins a new cell where the comma is decimal
    """,
    re.VERBOSE,
)


def write(selection: Selection, options: argparse.Namespace) -> list[Path]:
    with draft_of_out(options) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table_rows.COLUMNS)
        writer.writerows(table_rows.rows(selection, lambda text: escape(text, _UNSAFE)))
    return [options.out]
