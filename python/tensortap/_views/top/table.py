"""What the terminal view shows of each name."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tensortap._reading.arguments import Rank
from tensortap._reading.scope import Scope
from tensortap._views.headlines import headline_names, is_counter
from tensortap._views.overview import Overview, Overviewer

ORDERS = ("change", "execution", "latest", "peak", "name")
WINDOWS = (None, 1000, 100)


@dataclass(frozen=True, slots=True)
class Choices:
    pattern: str
    stat: str
    mode: str | None
    rank: Rank
    window: int | None = None
    """How many of the latest steps to show. By default, all."""
    order: str = ORDERS[0]
    reverse: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Line:
    name: str
    is_number: bool
    latest: float
    peak: float
    change: float
    """The peak's magnitude over the median one that is not zero."""
    values: NDArray[np.float32]
    marks: NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Table:
    lines: list[Line]
    mode: str
    modes: list[str]
    steps: tuple[int, int] | None
    faults: int


def _latest(overview: Overview, stat: str | None) -> dict[str, float]:
    """Of each name's last bucket with a record: NaN if there is no finite value in it."""
    values = overview.extreme(stat)
    filled = ~np.isnan(values) | (overview.marks != 0)
    return {
        name: float(values[line][filled[line]][-1])
        for line, name in enumerate(overview.names)
        if filled[line].any()
    }


def _lines(
    viewer: Overviewer, pattern: str, stat: str | None, scope: Scope, last: int, columns: int
) -> tuple[list[Line], int]:
    overview = viewer.overview(pattern, stat, scope, columns)
    latest = _latest(overview, stat)
    if overview.width > 1:
        # A bucket has only extremes, so the last few steps are read one by one.
        recent = replace(scope, start=max(last - 7, -(2**63)))
        latest |= _latest(viewer.overview(pattern, stat, recent, 16), stat)
    lines = []
    for name, values, marks in zip(
        overview.names, overview.extreme(stat), overview.marks, strict=True
    ):
        if name not in latest:
            continue
        finite = sorted(values[~np.isnan(values)].tolist(), key=abs) or [math.nan]
        peak, sizes = finite[-1], [abs(value) for value in finite if value] or [1]
        change = math.nan if is_counter(name) else sizes[-1] / sizes[(len(sizes) - 1) // 2]
        lines.append(Line(name, stat is None, latest[name], peak, change, values, marks))
    return lines, overview.faults


def read_table(viewer: Overviewer, choices: Choices, columns: int) -> Table:
    """The logged numbers, and then the names with statistics, in the order of execution."""
    listings = viewer.listings(choices.rank)
    modes = sorted({listing.mode for listing in listings})
    mode = choices.mode or ("train" if "train" in modes or not modes else modes[0])
    listings = [each for each in listings if each.mode == mode and (each.stats or each.numbers)]
    if not listings:
        return Table([], mode, modes, None, 0)
    first = min(listing.first_step for listing in listings)
    last = max(listing.last_step for listing in listings)
    start = max(first, last + 1 - choices.window) if choices.window else None
    scope = Scope(start, None, mode, choices.rank)
    numbers, some = _lines(viewer, choices.pattern, None, scope, last, columns)
    tensors, more = _lines(viewer, choices.pattern, choices.stat, scope, last, columns)
    steps = first if start is None else start, last
    return Table(numbers + tensors, mode, modes, steps, some + more)


def in_order(lines: list[Line], choices: Choices) -> list[Line]:
    """By a figure: the headlines, the names with values that are not finite, then the largest."""
    headlines = headline_names(line.name for line in lines if line.is_number).values()

    def trouble(line: Line) -> tuple[bool, bool, float]:
        size = abs(getattr(line, choices.order))
        return line.name not in headlines, not line.marks.any(), 0 if math.isnan(size) else -size

    if choices.order == "name":
        lines = sorted(lines, key=lambda line: line.name)
    elif choices.order != "execution":
        lines = sorted(lines, key=trouble)
    return lines[::-1] if choices.reverse else lines
