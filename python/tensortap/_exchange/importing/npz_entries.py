"""Reads the arrays of an .npz file a row at a time, which `np.load` cannot."""

import io
import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.importing.source import Unreadable


class Entry:
    """One array, read from its start on. It unpickles nothing."""

    def __init__(self, archive: zipfile.ZipFile, key: str) -> None:
        info = archive.getinfo(f"{key}.npy")
        self._stream: IO[bytes] = archive.open(info)
        if np.lib.format.read_magic(self._stream) == (1, 0):
            header = np.lib.format.read_array_header_1_0(self._stream)
        else:
            header = np.lib.format.read_array_header_2_0(self._stream)
        self.shape: tuple[int, ...] = header[0]
        self._by_columns = header[1]
        self._stored = header[2]
        if self._stored.hasobject:
            raise Unreadable(f"{key!r} holds pickled objects")
        size = math.prod(self.shape) * self._stored.itemsize
        if min(self.shape, default=0) < 0 or size != info.file_size - self._stream.tell():
            raise Unreadable(f"the shape of {key!r} does not fit its size")
        self.dtype = self._stored.newbyteorder("=")

    def take(self, count: int) -> NDArray[Any]:
        """The next `count` elements, in row-major order and this machine's byte order."""
        if self._by_columns:  # its rows are scattered, so it is read whole
            whole = np.frombuffer(self._stream.read(), self._stored).reshape(self.shape, order="F")
            self._stream, self._by_columns = io.BytesIO(whole.tobytes()), False
        data = self._stream.read(count * self._stored.itemsize)
        return np.frombuffer(data, self._stored, count).astype(self.dtype, copy=False)

    def whole(self) -> NDArray[Any]:
        return self.take(math.prod(self.shape)).reshape(self.shape)


def keys_of(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
