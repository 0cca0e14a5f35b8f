"""A run as Dask collections. Their tasks hold a Reader, and so read where they run."""

import glob
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import BadValueError, Error
from tensortap._reading.curves import curve_names
from tensortap._reading.reader import Reader
from tensortap._reading.record import Record
from tensortap._reading.scope import Scope


def _load(reader: Reader, name: str, step: int, scope: Scope, call: int | None) -> Record:
    record = reader.load(name, step, mode=scope.mode, rank=scope.rank, call=call)
    if record is None:
        raise Error(
            f"{name!r} has no tensor at step {step} in {reader.path} any more. `gaps` tells "
            "whether it has expired. Make the array again, or give a later start."
        )
    return record


def _block(
    reader: Reader,
    name: str,
    step: int,
    scope: Scope,
    call: int | None,
    like: tuple[str, tuple[int, ...]],
) -> NDArray[Any]:
    record = _load(reader, name, step, scope, call)
    if (record.dtype, record.shape) != like:
        raise BadValueError(
            f"{name!r} is {record.dtype}{list(record.shape)} at step {step}, but was "
            f"{like[0]}{list(like[1])} at the first step. Give a start and a stop between which "
            "it stays the same."
        )
    return record.numpy()[np.newaxis]


def array(
    reader: Reader, name: str, scope: Scope, call: int | None
) -> tuple[NDArray[np.int64], Any]:
    import dask.array
    from dask.delayed import delayed

    steps = reader.steps(
        name, "tensor", scope.start, scope.stop, mode=scope.mode, rank=scope.rank, call=call
    )
    if not steps:
        raise BadValueError(
            f"{name!r} has no stored tensor in those steps. Record it with a TensorListener."
        )
    first = _load(reader, name, steps[0], scope, call)
    # The defaults could come to mean another mode or rank as the run grows.
    scope = Scope(None, None, first.mode, first.rank if scope.rank is None else scope.rank)
    read, dtype = delayed(_block, pure=False, traverse=False), first.numpy().dtype
    blocks = [
        dask.array.from_delayed(
            read(reader, name, step, scope, call, (first.dtype, first.shape)),
            (1, *first.shape),
            dtype,
        )
        for step in steps
    ]
    return np.array(steps, np.int64), dask.array.concatenate(blocks)


def _partition(
    name: str,
    reader: Reader,
    stat: str | Sequence[str] | None,
    scope: Scope,
    names: Any,
    with_index: bool,
    _: str,
) -> Any:
    from tensortap._reading import frames

    # No record has an empty name, and so that gives the columns alone.
    table = frames.to_pandas(reader, glob.escape(name), stat, scope, with_index=with_index)
    return table.astype({"name": names})


def frame(reader: Reader, pattern: str, stat: str | Sequence[str] | None, scope: Scope) -> Any:
    import dask.dataframe
    import pandas as pd

    vectors = curve_names(reader, pattern, stat, scope)
    names = list(vectors)
    # Dask shares results between equal tasks, but a live run answers differently each time.
    arguments = reader, stat, scope, pd.CategoricalDtype(names), any(vectors.values()), uuid4().hex
    meta = _partition("", *arguments)
    return dask.dataframe.from_map(_partition, names or [""], args=arguments, meta=meta)
