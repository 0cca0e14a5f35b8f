"""Reads statistics and scalars for many names at once, since a run stores them step by step."""

import glob
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._errors import DamageError
from tensortap._reading import Reader, Record, Stats
from tensortap._reading.arguments import as_query

Step = tuple[int, list[Record] | None]
"""A step, and every attempt's records at it, oldest first. None if they must be looked up."""

_MOST_ROWS = 1 << 18  # 38 MiB
_ROWS_AS_OBJECTS = 1 << 10
_FEW_STEPS = 32

# ExportRow in python/bindings/reader/export.cpp.
_ROW = np.dtype(
    [
        *(("step", "i8"), ("seq", "u8"), ("ns_since_epoch", "i8"), ("call", "u4")),
        *(("attempt", "i4"), ("name", "u4"), ("type", "u4")),
        ("stats", ",".join(["u8"] * 5 + ["f8"] * 7)),
        *(("scalar", "V8"), ("scalar_size", "u4"), ("lossy", "u4")),
    ]
)


@dataclass(frozen=True)
class Span:
    """Where to read. The steps include `last`."""

    kind: str
    mode: str
    rank: int
    attempt: int | None
    first: int
    last: int

    @property
    def stop(self) -> int | None:
        return self.last + 1 if self.last < 2**63 - 1 else None


@dataclass(frozen=True)
class _Batch:
    """All records of some names within a span."""

    span: Span
    rows: dict[str, NDArray[Any]]
    types: dict[int, tuple[str, tuple[int, ...]]]

    def steps(self, name: str) -> Iterator[Step]:
        for step, pairs in groupby(self._records(name), itemgetter(0)):
            records = [record for _, record in pairs]
            whole = [record for record in records if record is not None]
            yield step, whole if len(whole) == len(records) else None

    def _records(self, name: str) -> Iterator[tuple[int, Record | None]]:
        kind, mode, rank, rows = self.span.kind, self.span.mode, self.span.rank, self.rows[name]
        for start in range(0, rows.size, _ROWS_AS_OBJECTS):
            for row in rows[start : start + _ROWS_AS_OBJECTS].tolist():
                step, seq, time, call, attempt, _, number, stats, scalar, size, lossy = row
                head = name, kind, step, mode, rank, call, attempt, seq, time, *self.types[number]
                if kind == "stats":
                    yield step, Record(*head, False, Stats(*stats))
                elif size:
                    data = np.frombuffer(scalar, np.uint8, size)
                    yield step, Record(*head, bool(lossy), _bytes=data)
                else:
                    yield step, None


def _pattern_for(sorted_names: list[str]) -> str:
    """A scan passes much faster over the rows that its pattern rules out."""
    letters = zip(sorted_names[0], sorted_names[-1], strict=False)
    shared = "".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], letters))
    return glob.escape(shared) + ("*" if len(sorted_names) > 1 else "")


class ReadAhead:
    """For one kind. It reads a name with those after it, which are asked for next."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._batch: _Batch | None = None
        self._width = 1  # how many names are likely to fit in a batch

    def steps(self, name: str, span: Span, sorted_names: list[str]) -> Iterator[Step]:
        if span.kind == "histogram":
            return ((step, None) for step in self._list_steps(name, span))
        place = bisect_left(sorted_names, name)
        while not (self._batch and self._batch.span == span and name in self._batch.rows):
            names = sorted_names[place : place + self._width]
            self._batch = None  # frees its memory first
            self._batch = self._read(names, span)
            if self._batch:
                found = sum(rows.size for rows in self._batch.rows.values())
                fitting = int(0.9 * _MOST_ROWS * len(names) / max(found, 1))
                self._width = max(min(fitting, 16 * self._width, len(sorted_names)), 1)
            elif len(names) > 1:
                self._width = len(names) // 2
            else:
                return self._in_halves(name, span, self._list_steps(name, span))
        return self._batch.steps(name)

    def _in_halves(self, name: str, span: Span, steps: list[int]) -> Iterator[Step]:
        """Closes in on damage, where only a look-up tells which records it spares."""
        if len(steps) <= _FEW_STEPS:
            yield from ((step, None) for step in steps)
            return
        for half in steps[: len(steps) // 2], steps[len(steps) // 2 :]:
            batch = self._read([name], replace(span, first=half[0], last=half[-1]))
            yield from batch.steps(name) if batch else self._in_halves(name, span, half)
            del batch

    def _list_steps(self, name: str, span: Span) -> list[int]:
        mode, rank, attempt = span.mode, span.rank, span.attempt
        return self._reader.steps(
            name, span.kind, span.first, span.stop, mode=mode, rank=rank, attempt=attempt
        )

    def _read(self, names: list[str], span: Span) -> _Batch | None:
        """None if the records are too many, or damage may concern them."""
        pattern = _pattern_for(names)
        query = as_query(
            span.mode,
            span.rank,
            None,
            span.attempt,
            kind=span.kind,
            start=span.first,
            stop=span.stop,
        )
        try:
            found = _reader_ext.export_rows(self._reader._native, pattern, names, query, _MOST_ROWS)
        except DamageError:
            return None
        if found is None:
            return None
        rows = np.frombuffer(found[0], _ROW)
        by_name = np.split(rows, np.searchsorted(rows["name"], range(1, len(names))))
        return _Batch(span, dict(zip(names, by_name, strict=True)), found[1])
