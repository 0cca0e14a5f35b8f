"""Reads the arrays of an .npz file a row at a time, which `np.load` cannot."""

import io
import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.importing.source import Unreadable


def check_zip(archive: zipfile.ZipFile) -> None:
    if (damaged := archive.testzip()) is not None:
        raise Unreadable(f"it is damaged: {damaged!r} fails its checksum")


class NpzEntry:
    """One array, best read from its start on. It unpickles nothing."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._stream: IO[bytes] = archive.open(info)
        if np.lib.format.read_magic(self._stream) == (1, 0):
            header = np.lib.format.read_array_header_1_0(self._stream)
        else:
            header = np.lib.format.read_array_header_2_0(self._stream)
        self.shape: tuple[int, ...] = header[0]
        self._by_columns = header[1]
        self.dtype = header[2]
        self._start = self._stream.tell()
        if self.dtype.hasobject:
            raise Unreadable("it holds pickled objects")
        size = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or size != info.file_size - self._start:
            raise Unreadable("its shape does not fit its size")

    def __getitem__(self, rows: slice | tuple[()]) -> NDArray[Any]:
        """Consecutive rows, or with `()` all of it."""
        if self._by_columns:  # its rows are scattered, so it is read whole
            whole = np.frombuffer(self._stream.read(), self.dtype).reshape(self.shape, order="F")
            self._stream, self._start, self._by_columns = io.BytesIO(whole.tobytes()), 0, False
        first, shape = 0, self.shape
        if isinstance(rows, slice):
            first, stop, _ = rows.indices(shape[0])
            shape = (stop - first, *shape[1:])
        place = self._start + first * math.prod(shape[1:]) * self.dtype.itemsize
        if place != self._stream.tell():
            self._stream.seek(place)
        count = math.prod(shape)
        data = self._stream.read(count * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype, count).reshape(shape)
