"""Numbers, vectors and statistics as the columns of one table, for Parquet and CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.exporting.options import REDUCER_STATISTICS
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.layout import COUNTS, STATISTICS, is_real
from tensortap._reading import Record
from tensortap._reading.arguments import KINDS
from tensortap._reading.table import RecordTable

_LONGEST_VECTOR = 1024  # as text, it still fits a spreadsheet's cell
_MOST_CELLS = 1 << 18
_OF_RECORD = ("rank", "step", "call", "attempt", "kind", "ns_since_epoch", "dtype", "lossy")
_STATS_KIND = next(code for code, kind in KINDS.items() if kind == "stats")


@dataclass(frozen=True)
class Coded:
    """A column of texts or lists. Each row has a place in `items`."""

    codes: NDArray[Any]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.codes)


Column = Coded | NDArray[Any]
"""An array is masked where it is empty."""


@dataclass(frozen=True)
class _LookedUp:
    """What only a record's payload tells."""

    row: int
    statistics: dict[str, Any]
    """Numbers, or for statistics along an axis, arrays of `cells` numbers."""
    cells: int | None = None
    vector: list[float] | None = None


class Table:
    """A row for each record, and for each index of statistics along an axis."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        kinds = sorted({kind for part in selection.parts for _, kind in part.curves})
        present = [*STATISTICS, *(s for kind in kinds for s in REDUCER_STATISTICS.get(kind, ()))]
        self._numbers = list(dict.fromkeys(["value", *(selection.options.stats or present)]))
        self.columns = ["name", "mode", *_OF_RECORD, "shape", *self._numbers, "index", "values"]

    def blocks(self) -> Iterator[list[Column]]:
        """The rows, some at a time."""
        stored = [column for column in self._numbers if column in STATISTICS]
        for part in self._selection.parts:
            for table, selected in self._selection.tables(part, stats=stored):
                real = np.array([is_real(each.dtype) for each in table.types], bool)
                is_number = table.is_number & real[table.type]
                ready = selected & (is_number | (table.kind == _STATS_KIND))
                start, cells, found = 0, 0, []
                others = np.flatnonzero(selected & ~ready).tolist()
                for row, record in self._selection.look_up(part, table, others):
                    found.append(self._contents(row, record))
                    cells += found[-1].cells or len(found[-1].vector or ()) or 1
                    if cells >= _MOST_CELLS:
                        yield self._block(table, slice(start, row + 1), ready, found)
                        start, cells, found = row + 1, 0, []
                yield self._block(table, slice(start, len(table)), ready, found)

    def _contents(self, row: int, record: Record) -> _LookedUp:
        if summary := record.summary:
            flat = {name: values.ravel() for name, values in summary.statistics.items()}
            return _LookedUp(row, flat, next(iter(flat.values())).size if summary.dims else None)
        reader = self._selection.reader
        stats = self._selection.ask(reader.stats, record, record.step, call=record.call)
        statistics = {name: getattr(stats, name) for name in STATISTICS} if stats else {}
        if len(record.shape) == 1 and is_real(record.dtype) and record.shape[0] <= _LONGEST_VECTOR:
            return _LookedUp(row, statistics, vector=record.numpy().astype(np.float64).tolist())
        return _LookedUp(row, statistics)

    def _block(
        self, table: RecordTable, span: slice, ready: NDArray[np.bool_], found: list[_LookedUp]
    ) -> list[Column]:
        repeats = ready[span].astype(np.intp)
        for each in found:
            repeats[each.row - span.start] = 1 if each.cells is None else each.cells
        # Where each record is one row, the columns need no copying.
        rows: slice | NDArray[np.intp] = span
        if found or not repeats.all():
            rows = np.repeat(np.arange(span.start, span.stop), repeats)
        is_stats = table.kind[rows] == _STATS_KIND
        empty = np.ma.masked_all(len(is_stats))
        numbers = {name: empty.copy() for name in self._numbers if name not in table.stats}
        numbers |= {s: np.ma.array(table.stats[s][rows], mask=~is_stats) for s in table.stats}
        numbers["value"] = np.ma.array(table.value[rows], mask=is_stats | ~ready[rows])
        index = np.ma.masked_all(len(is_stats), np.int64)
        vector_codes = np.zeros(len(is_stats), np.int32)
        vectors: list[list[float] | None] = [None]

        ends = np.cumsum(repeats)
        for each in found:
            place = each.row - span.start
            its_rows = slice(ends[place] - repeats[place], ends[place])
            for name in numbers.keys() & each.statistics.keys():
                numbers[name][its_rows] = each.statistics[name]
            if each.cells is not None:
                index[its_rows] = np.arange(each.cells)
            if each.vector is not None:
                vector_codes[its_rows] = len(vectors)
                vectors.append(each.vector)
        for name in numbers.keys() & COUNTS:
            counts = numbers[name]
            numbers[name] = np.ma.array(counts.filled(0).astype(np.int64), mask=counts.mask)

        columns: dict[str, Column] = {
            "name": Coded(table.name[rows], table.names),
            "mode": Coded(table.mode[rows], table.modes),
            "kind": Coded(table.kind[rows], [KINDS.get(code) for code in range(max(KINDS) + 1)]),
            "dtype": Coded(table.type[rows], [each.dtype for each in table.types]),
            "shape": Coded(table.type[rows], [list(each.shape) for each in table.types]),
            "index": index,
            "values": Coded(vector_codes, vectors),
            **numbers,
        }
        return [columns[c] if c in columns else getattr(table, c)[rows] for c in self.columns]
