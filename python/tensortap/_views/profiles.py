"""One name seen across layers, across ranks, or across the indices of its vector."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import BadValueError
from tensortap._reading.reader import Reader, history_steps
from tensortap._reading.scope import Scope
from tensortap._views.labels import layer_of

_MOST_VALUES = 8_000_000
_MOST_LINES = 256


@dataclass(frozen=True, slots=True, eq=False)
class Grid:
    """Lines by buckets of steps. A cell holds its value of largest magnitude."""

    steps: NDArray[np.int64]
    lines: Sequence[int]
    """The first rank or index of each."""
    values: NDArray[np.float64]
    nonfinite: NDArray[np.int64]
    """The buckets with a value that is not finite."""


def _pooled(
    values: NDArray[np.float64], starts: NDArray[np.int64], axis: int
) -> NDArray[np.float64]:
    low, high = np.fmin.reduceat(values, starts, axis), np.fmax.reduceat(values, starts, axis)
    return np.where(-low > high, low, high)


def _bucketed(
    steps: NDArray[np.int64], values: NDArray[np.float64], width: int
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]:
    """Where the buckets start, their values, and the starts of those that are not finite."""
    firsts = steps // width * width
    buckets, starts = np.unique(firsts, return_index=True)
    # Vectors are padded with NaN at their ends, so a NaN counts only before a value, or alone.
    present = np.maximum.accumulate(~np.isnan(values[:, ::-1]), axis=1)[:, ::-1]
    present[:, 0] = True
    finite = np.isfinite(values)
    bad = np.unique(firsts[(present & ~finite).any(axis=1)])
    return buckets, _pooled(np.where(finite, values, np.nan), starts, 0), bad


def _width(first: int, last: int, buckets: int) -> int:
    return math.ceil((last - first + 1) / buckets)


def across_indices(reader: Reader, name: str, stat: str | None, scope: Scope, buckets: int) -> Grid:
    """Of a long run of long vectors, only the latest steps."""
    all_steps = history_steps(reader, name, mode=scope.mode, rank=scope.rank)
    begin = 0 if scope.start is None else bisect.bisect_left(all_steps, scope.start)
    end = None if scope.stop is None else bisect.bisect_left(all_steps, scope.stop)
    wanted = all_steps[begin:end]
    if not wanted:
        raise BadValueError(f"{name!r} has no record in these steps.")

    def series_from(start: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        return reader.series(name, stat, start, scope.stop, mode=scope.mode, rank=scope.rank)

    length = max(series_from(wanted[-1])[1].size, 1)
    steps, values = series_from(wanted[-max(_MOST_VALUES // length, 1) :][0])
    if not values.size:
        raise BadValueError(f"{name!r} has no {stat or 'values'} in these steps.")
    width = _width(int(steps[0]), int(steps[-1]), buckets)
    steps, values, bad = _bucketed(steps, values.reshape(len(steps), -1), width)
    lines = np.arange(0, values.shape[1], math.ceil(values.shape[1] / _MOST_LINES))
    return Grid(steps, lines.tolist(), _pooled(values, lines, 1).T, bad)


def across_ranks(reader: Reader, name: str, stat: str | None, scope: Scope, buckets: int) -> Grid:
    rows = {}
    width = 0
    for rank in reader.ranks():
        steps, values = reader.series(
            name, stat, scope.start, scope.stop, mode=scope.mode, rank=rank
        )
        if values.size:
            width = width or _width(int(steps[0]), int(steps[-1]), buckets)
            rows[rank] = _bucketed(steps, values.reshape(len(steps), -1), width)
    if not rows:
        raise BadValueError(f"no rank has {name!r} in these steps.")
    steps = np.unique(np.concatenate([row[0] for row in rows.values()]))
    grid = np.full((len(rows), len(steps)), np.nan)
    for line, (own_steps, values, _) in zip(grid, rows.values(), strict=True):
        line[np.searchsorted(steps, own_steps)] = _pooled(values, np.array([0]), 1)[:, 0]
    return Grid(
        steps, list(rows), grid, np.unique(np.concatenate([row[2] for row in rows.values()]))
    )


def across_layers(
    reader: Reader, name: str, stat: str, scope: Scope, step: int | None
) -> tuple[int | None, dict[int, float]]:
    """The latest step up to `step`, and there the names that differ only in the layer's number."""
    if (layer := layer_of(name)) is None:
        raise BadValueError(f"{name!r} has no layer's number in it.")
    siblings = {
        other[1]: each
        for each in reader.names(mode=scope.mode, rank=scope.rank)
        if (other := layer_of(each)) and other[::2] == layer[::2]
    }
    first = siblings.get(min(siblings, default=0), name)
    steps = history_steps(reader, first, mode=scope.mode, rank=scope.rank)
    if not steps:
        return None, {}
    at = steps[-1 if step is None else max(bisect.bisect_right(steps, step) - 1, 0)]
    values = {}
    for number, each in sorted(siblings.items()):
        found = reader.series(each, stat, at, at + 1, mode=scope.mode, rank=scope.rank)[1]
        if found.size == 1:
            values[number] = found.item()
    return at, values
