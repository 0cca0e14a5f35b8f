"""A run as Dask collections. Their tasks hold a Reader, and so read where they run."""

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._errors import BadValueError, Error
from tensortap._reading.arguments import as_text
from tensortap._reading.curves import curve_names
from tensortap._reading.dtypes import numpy_dtype
from tensortap._reading.reader import Reader
from tensortap._reading.record import Record
from tensortap._reading.row_layout import Place, RowForm, find_tensors, lay_out, read_rows
from tensortap._reading.scope import Scope
from tensortap._reading.table import TensorType

_MODEL_BATCH = re.compile(r"(^|/)(input|act|op)(_grad)?/")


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


def _rows_block(reader: Reader, name: str, place: Place, count: int, form: RowForm) -> NDArray[Any]:
    block = np.empty((count, *form.shape), numpy_dtype(form.dtype))
    if block.size:
        read_rows(reader, name, place, 0, block.reshape(count, -1).view(np.uint8))
    return block


def _ragged_dims(name: str, tensors: dict[Place, TensorType]) -> int | None:
    """How many dimensions make a row, if the name's batches change their shape over the steps."""
    # Ranks may hold shards of unequal shapes, and a shared module's calls may differ too.
    latest = {(place.rank, place.step): each.shape for place, each in sorted(tensors.items())}
    shapes = set(latest.values())
    steady = len({(rank, shape) for (rank, _), shape in latest.items()}) == len(
        {rank for rank, _ in latest}
    )
    lengths = {len(shape) for shape in shapes}
    if steady or len(lengths) > 1:
        return None
    (length,) = lengths
    if length == 1 and not _MODEL_BATCH.search(name):
        return None  # a logged vector
    return length - 1 if len({shape[-1] for shape in shapes}) == 1 else length


def array(
    reader: Reader, name: str, scope: Scope, call: int | None, row_dims: int | None
) -> tuple[NDArray[np.int64], Any]:
    import dask.array
    from dask.delayed import delayed

    # Pinned, since the defaults could come to mean another mode or rank as the run grows.
    mode, rank = _reader_ext.default_place(reader._native, as_text("name", name), scope.query())
    scope = replace(scope, mode=mode, rank="all" if scope.rank == "all" else rank)
    tensors = find_tensors(reader, [name], scope, call)[name]
    if not tensors:
        raise BadValueError(
            f"{name!r} has no stored tensor in those steps. Record it with a TensorListener."
        )

    def join(
        read: Callable[..., Any], dtype: str, blocks: list[tuple[tuple[int, ...], Any]]
    ) -> Any:
        task, kind = delayed(read, pure=False, traverse=False), numpy_dtype(dtype)
        return dask.array.concatenate(
            [
                dask.array.from_delayed(task(reader, name, *rest), shape, kind)
                for shape, rest in blocks
            ]
        )

    row_dims = _ragged_dims(name, tensors) if row_dims is None else row_dims
    if row_dims is None:
        steps = sorted({place.step for place in tensors})
        first = _load(reader, name, steps[0], scope, call)
        like = first.dtype, first.shape
        blocks = [((1, *first.shape), (step, scope, call, like)) for step in steps]
        return np.array(steps, np.int64), join(_block, first.dtype, blocks)

    layout = lay_out({name: tensors}, sorted(tensors), row_dims)
    form = layout.forms[name]
    counted = zip(layout.places, layout.counts.tolist(), strict=True)
    rows = [((count, *form.shape), (place, count, form)) for place, count in counted]
    return np.repeat([place.step for place in layout.places], layout.counts), join(
        _rows_block, form.dtype, rows
    )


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
