"""A run reduced to what a screen can show. The work is in sdk/, and averages nothing."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._errors import BadValueError, Error
from tensortap._reading.arguments import Rank, as_text
from tensortap._reading.reader import Reader
from tensortap._reading.scope import Scope

STATS = ("absmax", "rms", "l2", "std", "mean", "min", "max", "zero")
"""Those that the store summarises, so that a whole run's overview is quick."""

NAN, INFINITY = 1, 2
"""The bits of a mark."""


@dataclass(frozen=True, slots=True, eq=False)
class Overview:
    """Names in the order of execution, by buckets of `width` steps that start at `steps`."""

    mode: str
    names: list[str]
    """The first of each line."""
    name_count: int
    names_per_line: int
    width: int
    steps: NDArray[np.int64]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    marks: NDArray[np.uint8]
    faults: int

    def extreme(self, stat: str | None) -> NDArray[np.float32]:
        """The one of `low` and `high` that stands for each bucket."""
        if stat in ("min", "max"):
            return self.low if stat == "min" else self.high
        return np.where(-self.low > self.high, self.low, self.high)


class Listing(NamedTuple):
    """What one mode has of a name."""

    name: str
    mode: str
    stats: bool
    numbers: bool
    histograms: bool
    tensors: bool
    first_step: int
    last_step: int
    summaries: list[str]
    """The statistics that its other reducers offer."""


class Outline(NamedTuple):
    """The points that draw a name's curves as all of them would, and its non-finite steps."""

    curves: list[tuple[NDArray[np.int64], NDArray[np.float64]]]
    marked_steps: list[int]
    marks: list[int]


class Overviewer:
    """Keep one for as long as a view is open: asking again reads only what is new."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._native = _reader_ext.Overviewer(reader._native)

    def overview(
        self, pattern: str, stat: str | None, scope: Scope, buckets: int, lines: int = sys.maxsize
    ) -> Overview:
        """Stored statistics or, without `stat`, logged numbers. Names share lines to fit."""
        field = "" if stat is None else as_text("stat", stat)
        fields = self._native.overview(
            as_text("pattern", pattern), field, scope.query(), buckets, lines
        )
        fields["steps"] = np.frombuffer(fields["steps"], np.int64)
        shape = len(fields["names"]), fields["steps"].size
        for key, dtype in ("low", np.float32), ("high", np.float32), ("marks", np.uint8):
            fields[key] = np.frombuffer(fields[key], dtype).reshape(shape)
        return Overview(**fields)

    def listings(self, rank: Rank = None) -> list[Listing]:
        return [Listing(*fields) for fields in self._native.listings(Scope(rank=rank).query())]


def outline(reader: Reader, name: str, stats: Sequence[str], scope: Scope, buckets: int) -> Outline:
    """Reduces `Reader.series` for each of `stats` or, with none, for the name's numbers."""
    if not all(stat.isascii() for stat in stats):
        raise BadValueError(f"there are no statistics {list(stats)!a}. Use some of {STATS}.")
    curves, marked, marks, problem = _reader_ext.outline(
        reader._native, name, stats, scope.query(), buckets
    )
    if problem and not any(steps.size for steps, _ in curves):
        raise Error(problem)
    return Outline(curves, marked, marks)
