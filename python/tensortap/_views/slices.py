"""Two dimensions of a tensor, as an image that fits a screen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._views.overview import INFINITY, NAN

_MOST_PIXELS = 128  # on each side
_TABLE_ROWS, _TABLE_COLUMNS = 6, 4


@dataclass(frozen=True, slots=True, eq=False)
class Slice:
    axes: tuple[int, int]
    """The dimensions that run down and across. One that the tensor lacks is negative."""
    index: list[int]
    """For each dimension. In those two, the corner of `table`."""
    rows: range
    columns: range
    """Where each pixel starts. It holds the largest magnitude up to the next."""
    image: NDArray[np.float64]
    marks: NDArray[np.uint8]
    table: list[list[str]]


def _pixels(size: int, window: Sequence[int]) -> range:
    start = min(max(window[0], 0), size - 1) if window else 0
    stop = min(max(window[1], start + 1), size) if window else size
    return range(start, stop, math.ceil((stop - start) / _MOST_PIXELS))


def _pool(plane: NDArray[Any], rows: range, columns: range) -> tuple[NDArray[Any], NDArray[Any]]:
    image = np.empty((len(rows), len(columns)))
    marks = np.empty(image.shape, np.uint8)
    starts = np.asarray(columns) - columns.start
    for line, row in enumerate(rows):  # a band at a time, since the tensor may be huge
        band = plane[row : min(row + rows.step, rows.stop), columns.start : columns.stop]
        band = (np.abs(band) if band.dtype.kind == "c" else band).astype(np.float64)
        bits = np.isnan(band).any(0) * NAN | np.isinf(band).any(0) * INFINITY
        band[~np.isfinite(band)] = np.nan
        low = np.fmin.reduceat(np.fmin.reduce(band), starts)
        high = np.fmax.reduceat(np.fmax.reduce(band), starts)
        image[line] = np.where(-low > high, low, high)
        marks[line] = np.bitwise_or.reduceat(bits, starts)
    return image, marks


def slice_of(
    array: NDArray[Any], axes: Sequence[int], index: Sequence[int], window: Sequence[int]
) -> Slice:
    """`window` is the rows' start and stop, then the columns'. `array` must have an element.

    Whatever does not fit the tensor gives way to a default, since its shape may vary by step.
    """
    down, across = array.ndim - 2, array.ndim - 1
    if len(set(axes)) == len(axes) == 2 and all(0 <= axis < array.ndim for axis in axes):
        down, across = axes
    wanted = index if len(index) == array.ndim else [0] * array.ndim
    fitted = [min(max(place, 0), size - 1) for place, size in zip(wanted, array.shape, strict=True)]
    cut = tuple(slice(None) if axis in (down, across) else at for axis, at in enumerate(fitted))
    plane = np.atleast_2d(array[(*cut, ...)])
    plane = plane.T if down > across else plane

    window = window if len(window) == 4 else ()
    rows, columns = _pixels(plane.shape[0], window[:2]), _pixels(plane.shape[1], window[2:])
    top, left = (fitted[axis] if axis >= 0 else 0 for axis in (down, across))
    corner = plane[top : top + _TABLE_ROWS, left : left + _TABLE_COLUMNS]
    table = [[str(value) for value in line] for line in corner]
    return Slice((down, across), fitted, rows, columns, *_pool(plane, rows, columns), table)
