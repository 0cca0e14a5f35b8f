"""A run's curves as a pandas table."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tensortap._reading.curves import Curve, as_stats, read_curves
from tensortap._reading.reader import Reader
from tensortap._reading.scope import Scope

_NO_INDEX = -1


def _aligned(curves: list[Curve]) -> tuple[NDArray[np.int64], list[NDArray[np.float64]]]:
    """One name's curves on the steps and in the shape that hold them all, padded with NaN."""
    steps, first = curves[0]
    if all(v.shape == first.shape and np.array_equal(s, steps) for s, v in curves[1:]):
        return steps, [values for _, values in curves]
    steps = reduce(np.union1d, (own for own, _ in curves))
    dimensions = max(values.ndim for _, values in curves)
    arrays = [
        values.reshape(values.shape + (1,) * (dimensions - values.ndim)) for _, values in curves
    ]
    shape = np.max([values.shape[1:] for values in arrays], axis=0).astype(int)
    padded = [np.full((steps.size, *shape), np.nan) for _ in curves]
    for into, (own, _), values in zip(padded, curves, arrays, strict=True):
        corner: Iterable[slice] = map(slice, values.shape[1:])
        into[(slice(None), *corner)][np.searchsorted(steps, own)] = values
    return steps, padded


def to_pandas(
    reader: Reader,
    pattern: str,
    stat: str | Sequence[str] | None,
    scope: Scope,
    *,
    with_index: bool | None = None,
) -> pd.DataFrame:
    """Unless `with_index` says otherwise, there is an `index` column if any name is a vector."""
    found = {
        name: _aligned(each) for name, each in read_curves(reader, pattern, stat, scope).items()
    }
    tables = found.values()
    shapes = [values[0].shape for _, values in tables]
    sizes = np.array([math.prod(shape) for shape in shapes], np.int64)

    def column(parts: list[NDArray[np.generic]], dtype: type) -> NDArray[np.generic]:
        return np.concatenate([np.empty(0, dtype), *parts])

    codes = np.repeat(np.arange(len(found), dtype=np.int32), sizes)
    columns = {
        "name": pd.Categorical.from_codes(codes, list(found)),
        "step": column(
            [s if v[0].ndim == 1 else s.repeat(v[0][0].size) for s, v in tables], np.int64
        ),
    }
    if any(len(shape) > 1 for shape in shapes) if with_index is None else with_index:
        index = column([_indices(shape) for shape in shapes], np.int64)
        columns["index"] = pd.arrays.IntegerArray(index, index == _NO_INDEX)
    for place, label in enumerate(as_stats(stat)):
        columns[label or "value"] = column([v[place].ravel() for _, v in tables], np.float64)
    return pd.DataFrame(columns, copy=False)


def _indices(shape: tuple[int, ...]) -> NDArray[np.generic]:
    """Each value's place in its step's array, in row-major order."""
    if len(shape) == 1:
        return np.full(shape, _NO_INDEX, np.int64)
    return np.tile(np.arange(math.prod(shape[1:])), shape[0])
