"""Writes one HDF5 file of ordinary shaped datasets. docs/export-formats.md has the layout."""

import argparse
import io
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from tensortap._exchange import npz_layout
from tensortap._exchange.escaping import Labels, escape
from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.exporting.spool import BLOCK_BYTES, MOST_DIMENSIONS, Spool, Spooled
from tensortap._reading import Record
from tensortap._terminal import Progress, printable

_VERSION = 1
_FOLDERS = {"tensor": "tensors", "stats": "stats", "histogram": "histograms"}
_IDENTITY = [
    ("step", "<i8"),
    ("call", "<u4"),
    ("attempt", "<u4"),
    ("seq", "<u8"),
    ("ns_since_epoch", "<i8"),
]
_TENSOR_ROW = np.dtype([*_IDENTITY, ("lossy", "?")])
_STATS_ROW = np.dtype(_IDENTITY + npz_layout.STATISTICS)

_UNSAFE = re.compile(
    r"""%
      | ^/ | /\Z | /(?=/)                             # an empty part of a path
      | (?<![^/])\.(?=\.?(?:/|\Z))                    # a part that is . or ..
      | (?<=/)(?=(?:values|steps|records)(?:/|\Z)).   # a dataset of the name before the slash
    """,
    re.VERBOSE,
)


def path_of(name: str) -> str:
    return escape(name, _UNSAFE)


def _identity(record: Record) -> tuple[int, ...]:
    return record.step, record.call, record.attempt, record.seq, record.ns_since_epoch


def _tensor_row(record: Record) -> NDArray[Any]:
    return np.array((*_identity(record), record.lossy), _TENSOR_ROW)


def _stats_row(record: Record) -> NDArray[Any]:
    values = (getattr(record.stats, field) for field, _ in npz_layout.STATISTICS)
    return np.array([(*_identity(record), *values)], _STATS_ROW)


def _add_dataset(parent: h5py.Group, path: str, array: Spooled, spool: Spool) -> None:
    fits = len(array.shape) <= MOST_DIMENSIONS
    shape = array.shape if fits else (math.prod(array.shape),)
    dataset = parent.create_dataset(path, shape, array.dtype)
    if array.recorded_dtype:
        dataset.attrs["dtype"] = array.recorded_dtype
    if not fits:
        dataset.attrs["shape"] = array.shape
    if not array.nbytes:
        return
    row_bytes = math.prod(shape[1:]) * array.dtype.itemsize
    rows = max(BLOCK_BYTES // row_bytes, 1)
    for number, block in enumerate(spool.blocks(array, rows * row_bytes)):
        values = np.frombuffer(block, array.dtype)
        if shape:
            dataset[number * rows : (number + 1) * rows] = values.reshape(-1, *shape[1:])
        else:
            dataset[()] = values.reshape(())


def _add_curve(
    root: h5py.Group, name: str, kind: str, records: Iterable[Record], spool: Spool
) -> None:
    path = f"{_FOLDERS[kind]}/{path_of(name)}"
    if kind != "tensor":
        rows_of = _stats_row if kind == "stats" else npz_layout.histogram_rows
        if table := spool.add_table(map(rows_of, records)):
            _add_dataset(root, f"{path}/values", table, spool)
    elif tensors := spool.add_tensors(records, npz_layout.plain_values, _tensor_row):
        if stack := tensors.stacked():
            _add_dataset(root, f"{path}/values", stack, spool)
        else:
            for row, tensor in enumerate(tensors.each()):
                _add_dataset(root, f"{path}/values/{row}", tensor, spool)
        root[f"{path}/steps"] = tensors.rows["step"]
        root[f"{path}/records"] = tensors.rows


class _Output(io.FileIO):
    """Keeps write errors from libhdf5, which cannot close a file after one and then crashes."""

    _error: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and self._error is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._error = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return 0

    def check(self) -> None:
        if self._error is not None:
            raise self._error


@contextmanager
def _new_file(output: _Output) -> Iterator[h5py.File]:
    try:
        with h5py.File(output, "w") as file:
            yield file
    finally:
        output.check()


def write(selection: Selection, options: argparse.Namespace) -> list[Path]:
    labels = Labels()
    with (
        draft_of_out(options) as draft,
        _Output(draft, "w+") as output,
        _new_file(output) as file,
        Progress("exporting", selection.total) as progress,
    ):
        file.attrs.update(format=npz_layout.FORMAT, version=_VERSION)
        for part in selection.parts:
            root = file
            if part is not selection.main_part:
                root = file.create_group(labels.of(part.mode, part.rank))
            root.attrs.update(mode=printable(part.mode), rank=part.rank)
            for name, kind in part.curves:
                with Spool(draft.parent) as spool:
                    _add_curve(root, name, kind, selection.curve(part, name, kind, progress), spool)
                output.check()
    return [options.out]
