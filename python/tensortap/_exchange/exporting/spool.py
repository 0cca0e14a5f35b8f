"""Holds a name's records on disk until their number is known, which a file's header states."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 1 << 20
_MEMORY_BYTES = 16 << 20
MOST_DIMENSIONS = 32  # of HDF5, and of NumPy 1

_Type = tuple[np.dtype[Any], tuple[int, ...], str | None]


class Spool:
    """A file without a name, so that nothing is left of it however the process ends."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def end(self) -> int:
        return self._file.seek(0, io.SEEK_END)

    def add(self, array: NDArray[Any]) -> "Spooled":
        offset = self.end()
        data = np.ravel(array).view(np.uint8).data
        # In blocks, or the file would copy a large tensor in memory before moving to disk.
        for start in range(0, len(data), BLOCK_BYTES):
            self._file.write(data[start : start + BLOCK_BYTES])
        return Spooled(self, offset, array.dtype, array.shape)

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


@dataclass(frozen=True, slots=True)
class Spooled:
    """An array in a Spool."""

    spool: Spool
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    recorded_dtype: str | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        for start in range(0, self.nbytes, size):
            yield self.spool.read(self.offset + start, min(size, self.nbytes - start))


class Pile:
    """Arrays back to back in a Spool, which nothing else is added to meanwhile."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._offset = spool.end()
        self._distinct: dict[_Type, _Type] = {}  # so that `_types` takes one pointer an array
        self._types: list[_Type] = []

    def add(self, array: NDArray[Any], recorded_dtype: str | None = None) -> None:
        self._spool.add(array)
        array_type = array.dtype, array.shape, recorded_dtype
        self._types.append(self._distinct.setdefault(array_type, array_type))

    def joined(self) -> Spooled:
        """All as one array of one dimension. They have one dtype."""
        size = sum(math.prod(shape) for _, shape, _ in self._types)
        return Spooled(self._spool, self._offset, self._types[0][0], (size,))

    def stacked(self) -> Spooled | None:
        """All along a new first dimension, if they have one dtype and shape."""
        dtype, shape, recorded = self._types[0]
        if len(self._distinct) > 1 or len(shape) >= MOST_DIMENSIONS:
            return None
        return Spooled(self._spool, self._offset, dtype, (len(self._types), *shape), recorded)

    def each(self) -> Iterator[Spooled]:
        offset = self._offset
        for array_type in self._types:
            array = Spooled(self._spool, offset, *array_type)
            offset += array.nbytes
            yield array
