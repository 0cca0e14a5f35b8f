"""The records that an export hands to a format. The Reader decides which of them count."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import DamageError
from tensortap._exchange.exporting.options import ExportOptions
from tensortap._exchange.layout import COUNTS, STATISTICS
from tensortap._reading import Reader, Record, Stats
from tensortap._reading.arguments import KINDS
from tensortap._reading.follower import Follower
from tensortap._reading.reader import records_at
from tensortap._reading.table import RecordTable, record_table
from tensortap._terminal import Progress, note

_Answer = TypeVar("_Answer")

_MOST_ROWS = 1 << 19  # 80 MiB
_ROWS_AS_OBJECTS = 1 << 10
_OF_RECORD = ("step", "rank", "call", "attempt", "seq", "ns_since_epoch", "lossy")


@dataclass(frozen=True)
class Part:
    """What is selected of one mode and rank."""

    mode: str
    rank: int
    curves: list[tuple[str, str]]
    """The sorted pairs of name and kind."""
    steps: list[int]
    """The sorted steps at which any of them has a record."""
    size: int
    """How many steps the curves have together."""


def after(step: int) -> int | None:
    """The `stop` of a query whose last step is `step`."""
    return step + 1 if step < 2**63 - 1 else None


class Selection:
    """A run, narrowed by the user's filters."""

    def __init__(self, reader: Reader, options: ExportOptions, kinds: Sequence[str]) -> None:
        self.reader = reader
        self.options = options
        self.kinds = kinds
        self.progress: Progress | None = None
        self.read = 0
        self._damage: set[str] = set()
        self._steps_looked_up = 0

    @property
    def skipped(self) -> int:
        return len(self._damage)

    @cached_property
    def parts(self) -> list[Part]:
        """The steps that the run has when this is first asked."""
        ranks = self.reader.ranks() if self.options.rank is None else [self.options.rank]
        modes = self.reader.modes() if self.options.mode is None else [self.options.mode]
        self._report_lost_segments()
        parts = (self._survey(mode, rank) for mode in modes for rank in ranks)
        return [part for part in parts if part.steps]

    @cached_property
    def main(self) -> tuple[str, int]:
        """The mode and rank that need no label, chosen as the Reader's defaults are."""
        if self.options.follow:  # what is there does not decide: a job may begin with validation
            return self.options.mode or "train", self.options.rank or 0
        return min((part.mode != "train", part.mode, part.rank) for part in self.parts)[1:]

    def names(self, kind: str, mode: str | None, rank: int | None) -> set[str]:
        attempt = self.options.attempt
        return {
            name
            for pattern in self.options.names
            for name in self.reader.names(pattern, kind, mode=mode, rank=rank, attempt=attempt)
        }

    def tables(
        self,
        part: Part,
        curve: tuple[str, str] | None = None,
        steps: list[int] | None = None,
        stats: Sequence[str] = STATISTICS,
    ) -> Iterator[tuple[RecordTable, NDArray[np.bool_]]]:
        """All of `part`, or one curve of it, as many steps at a time as fit in memory.

        Each table comes with which of its rows are selected.
        """
        names = [curve[0]] if curve else list({name for name, _ in part.curves})
        kind = curve[1] if curve else self.options.kind
        codes = [code for code, each in KINDS.items() if each in self.kinds]
        steps = steps or part.steps
        place, width = 0, max(_MOST_ROWS * 3 // 4 // len(names), 1)
        while place < len(steps):
            width = min(width, len(steps) - place)
            table = record_table(
                self.reader,
                names,
                kind,
                mode=part.mode,
                rank=part.rank,
                attempt=self.options.attempt,
                start=steps[place],
                stop=after(steps[place + width - 1]),
                stats=stats,
                most=_MOST_ROWS if width > 1 else None,
                skip_damage=True,
            )
            if table is None:
                width //= 2
                continue
            for damage in table.damage:
                self._skip("records", damage)
            selected = np.isin(table.kind, codes)
            self.read += int(selected.sum())
            self._steps_looked_up = 0
            yield table, selected
            self._advance(int((selected & (table.call == 0)).sum()) - self._steps_looked_up)
            place += width
            width = max(min(width * _MOST_ROWS * 3 // 4 // max(len(table), 1), 16 * width), 1)

    def records(
        self, part: Part, curve: tuple[str, str] | None = None, steps: list[int] | None = None
    ) -> Iterator[Record]:
        """The same as whole records, by step, name, kind and call."""
        for table, selected in self.tables(part, curve, steps):
            rows = np.lexsort((table.call, table.kind, table.name, table.step))
            rows = rows[selected[rows]]
            in_table = zip(rows.tolist(), _from_table(part, table, rows), strict=True)
            for missing, group in groupby(in_table, lambda pair: pair[1] is None):
                if missing:
                    found = self.look_up(part, table, [row for row, _ in group])
                    yield from map(itemgetter(1), found)
                else:
                    yield from map(itemgetter(1), group)

    def look_up(
        self, part: Part, table: RecordTable, rows: Sequence[int]
    ) -> Iterator[tuple[int, Record]]:
        """The rows that can still be read, with their payloads, one step of one name at a time."""

        def place_of(row: int) -> tuple[str, str, int, int]:
            name, kind = table.names[table.name[row]], KINDS[int(table.kind[row])]
            return name, kind, int(table.step[row]), int(table.attempt[row])

        for (name, kind, step, attempt), group in groupby(rows, place_of):
            try:
                found = records_at(
                    self.reader, name, kind, step, mode=part.mode, rank=part.rank, attempt=attempt
                )
            except DamageError as error:
                self._skip(f"step {step} of {name!r}", str(error))
                found = []
            by_seq = {record.seq: record for record in found}
            for row in group:
                if (record := by_seq.get(int(table.seq[row]))) is None:
                    self.read -= 1
                else:
                    yield row, record
            self._steps_looked_up += 1
            self._advance(1)

    def follow(self, patience: float, first_attempts: dict[int, int]) -> Iterator[Record | None]:
        """Each rank's records from that attempt on, until the run ends.

        None fills waits of `patience` seconds.
        """
        options = self.options
        follower = self.reader.follow(
            options.names[0] if len(options.names) == 1 else "*",
            patience,
            from_start=True,
            kind=options.kind,
            mode=options.mode,
            rank=options.rank,
            attempt=options.attempt,
        )
        assert isinstance(follower, Follower)
        while not follower.ended:
            try:
                record = next(follower, None)
            except DamageError as error:
                self._skip("a record", str(error))
                continue
            wanted = (
                record is not None
                and record.attempt >= first_attempts.get(record.rank, 0)
                and (options.start is None or record.step >= options.start)
                and (options.stop is None or record.step < options.stop)
                and any(fnmatchcase(record.name, pattern) for pattern in options.names)
            )
            self.read += wanted
            yield record if wanted else None

    def ask(
        self, question: Callable[..., _Answer], record: Record, *arguments: Any, **keywords: Any
    ) -> _Answer | None:
        """A Reader's answer about the record's name, mode, rank and attempt. None for damage."""
        where = {"mode": record.mode, "rank": record.rank, "attempt": record.attempt}
        try:
            return question(record.name, *arguments, **where, **keywords)
        except DamageError as error:
            self._skip(f"step {record.step} of {record.name!r}", str(error))
            return None

    def _advance(self, steps: int) -> None:
        if self.progress and steps > 0:
            self.progress.advance(steps)

    def _skip(self, what: str, damage: str) -> None:
        if damage not in self._damage:
            self._damage.add(damage)
            note(f"warning: skipped {what}: {damage}")

    def _report_lost_segments(self) -> None:
        """Lists of names and steps leave out what a lost segment held, whereas any scan tells."""
        options = self.options
        table = record_table(
            self.reader,
            ["__metadata__"],  # reserved, so no record has it
            options.kind,
            rank=options.rank,
            attempt=options.attempt,
            start=options.start,
            stop=options.stop,
            skip_damage=True,
        )
        assert table is not None
        for damage in table.damage:
            self._skip("records", damage)

    def _survey(self, mode: str, rank: int) -> Part:
        start, stop, attempt = self.options.start, self.options.stop, self.options.attempt
        matches = {(name, kind) for kind in self.kinds for name in self.names(kind, mode, rank)}
        curves, size = [], 0
        all_steps: set[int] = set()
        for name, kind in sorted(matches):
            if steps := self.reader.steps(
                name, kind, start, stop, mode=mode, rank=rank, attempt=attempt
            ):
                curves.append((name, kind))
                all_steps.update(steps)
                size += len(steps)
        return Part(mode, rank, curves, sorted(all_steps), size)


def _as_tuples(
    columns: Iterable[NDArray[Any]], rows: NDArray[np.intp]
) -> Iterator[tuple[Any, ...]]:
    return zip(*(column[rows].tolist() for column in columns), strict=True)


def _is_exact(value: float, dtype: str) -> bool:
    """Whether a table's double gives back a number's own bits. What is no number has NaN there."""
    if dtype == "int64":
        return abs(value) < 2**53
    return dtype in ("float64", "float32", "float16", "int32") and not math.isnan(value)


def _from_table(part: Part, table: RecordTable, rows: NDArray[np.intp]) -> Iterator[Record | None]:
    """Statistics and most numbers need no look-up. None for the rows that do."""
    for start in range(0, len(rows), _ROWS_AS_OBJECTS):
        some = rows[start : start + _ROWS_AS_OBJECTS]
        columns = (table.name, table.kind, table.type, table.value)
        for (name, kind, number, value), own, stats in zip(
            _as_tuples(columns, some),
            _as_tuples((getattr(table, field) for field in _OF_RECORD), some),
            _as_tuples((table.stats[field] for field in STATISTICS), some),
            strict=True,
        ):
            dtype, shape, attributes = table.types[number]
            fields = dict(zip(_OF_RECORD, own, strict=True), _attributes=attributes)
            if KINDS[kind] == "stats":
                fields["stats"] = Stats(*map(int, stats[: len(COUNTS)]), *stats[len(COUNTS) :])
            elif KINDS[kind] == "tensor" and _is_exact(value, dtype):
                fields["_bytes"] = np.array([value], dtype).view(np.uint8)
            else:
                yield None
                continue
            yield Record(
                table.names[name], KINDS[kind], mode=part.mode, dtype=dtype, shape=shape, **fields
            )
