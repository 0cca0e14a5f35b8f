"""Holds a name's records on disk until their number is known, which a file's header states."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tensortap._reading import Record

BLOCK_BYTES = 1 << 20
_MEMORY_BYTES = 16 << 20
MOST_DIMENSIONS = 32  # of HDF5, and of NumPy 1

_Type = tuple[np.dtype[Any], tuple[int, ...], str]


@dataclass(frozen=True, slots=True)
class Spooled:
    """An array in a Spool."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    recorded_dtype: str | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Tensors:
    """One name's tensors, back to back in a Spool."""

    offset: int
    types: list[_Type]
    rows: NDArray[Any]
    """What identifies each."""

    def stacked(self) -> Spooled | None:
        """All as one array, if they have one dtype and shape."""
        dtype, shape, recorded = self.types[0]
        if self.types.count(self.types[0]) < len(self.types) or len(shape) >= MOST_DIMENSIONS:
            return None
        return Spooled(self.offset, dtype, (len(self.types), *shape), recorded)

    def each(self) -> Iterator[Spooled]:
        offset = self.offset
        for tensor_type in self.types:
            tensor = Spooled(offset, *tensor_type)
            offset += tensor.nbytes
            yield tensor


class Spool:
    """A file without a name, so that nothing is left of it however the process ends."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, array: NDArray[Any]) -> Spooled:
        offset = self._file.seek(0, io.SEEK_END)
        data = np.ravel(array).view(np.uint8).data
        # In blocks, or the file would copy a large tensor in memory before moving to disk.
        for start in range(0, len(data), BLOCK_BYTES):
            self._file.write(data[start : start + BLOCK_BYTES])
        return Spooled(offset, array.dtype, array.shape)

    def add_table(self, blocks: Iterable[NDArray[Any]]) -> Spooled | None:
        """The blocks' rows as one array, or None without a block."""
        first, rows = None, 0
        for block in map(self.add, blocks):
            first = first or block
            rows += block.shape[0]
        return first and Spooled(first.offset, first.dtype, (rows,))

    def add_tensors(
        self,
        records: Iterable[Record],
        values_of: Callable[[Record], NDArray[Any]],
        row_of: Callable[[Record], NDArray[Any]],
    ) -> Tensors | None:
        """None without a record."""
        offset = self._file.seek(0, io.SEEK_END)
        distinct: dict[_Type, _Type] = {}  # so that `types` takes one pointer a record
        types = []
        packed = bytearray()
        for record in records:
            tensor, row = self.add(values_of(record)), row_of(record)
            tensor_type = tensor.dtype, tensor.shape, record.dtype
            types.append(distinct.setdefault(tensor_type, tensor_type))
            packed += row.tobytes()
        return Tensors(offset, types, np.frombuffer(packed, row.dtype)) if types else None

    def blocks(self, array: Spooled, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        for start in range(0, array.nbytes, size):
            self._file.seek(array.offset + start)
            yield self._file.read(min(size, array.nbytes - start))
