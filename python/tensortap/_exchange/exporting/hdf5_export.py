"""Writes one HDF5 file of ordinary shaped datasets.

docs/internals/export-formats.md has the layout.
"""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tensortap._exchange import layout
from tensortap._exchange.escaping import Labels, escape
from tensortap._exchange.exporting.contents import Contents, spools_in
from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.options import ExportOptions
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.exporting.spool import BLOCK_BYTES, MOST_DIMENSIONS, Spooled
from tensortap._terminal import printable

_FOLDERS = {"tensor": "tensors", "histogram": "histograms"}  # any other has its kind's name

_UNSAFE = re.compile(
    r"""%
      | ^/ | /\Z | /(?=/)                             # an empty part of a path
      | (?<![^/])\.(?=\.?(?:/|\Z))                    # a part that is . or ..
      | (?<=/)(?=(?:values|steps|records|payloads)(?:/|\Z)).  # a dataset of the name before it
    """,
    re.VERBOSE,
)


def path_of(name: str) -> str:
    return escape(name, _UNSAFE)


def _add_dataset(parent: h5py.Group, path: str, array: Spooled) -> None:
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
    for number, block in enumerate(array.blocks(rows * row_bytes)):
        values = np.frombuffer(block, array.dtype)
        if shape:
            dataset[number * rows : (number + 1) * rows] = values.reshape(-1, *shape[1:])
        else:
            dataset[()] = values.reshape(())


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


def write(selection: Selection, options: ExportOptions) -> list[Path]:
    labels, contents = Labels(), Contents(selection)
    with (
        draft_of_out(options) as draft,
        _Output(draft, "w+") as output,
        _new_file(output) as file,
    ):
        file.attrs.update(format=layout.FORMAT, version=layout.VERSION)
        for part in selection.parts:
            place = part.mode, part.rank
            root = "" if place == selection.main else f"{labels.of(*place)}/"
            file.require_group(f"/{root}").attrs.update(mode=printable(part.mode), rank=part.rank)
            for name, kind in part.curves:
                keys = layout.Keys(f"{root}{_FOLDERS.get(kind, kind)}/{path_of(name)}", nested=True)
                with spools_in(draft.parent) as spools:
                    for key, array in contents.add(part, (name, kind), keys, spools):
                        _add_dataset(file, key, array)
                output.check()
        file[layout.METADATA] = contents.metadata(*selection.main)
    return [options.out]
