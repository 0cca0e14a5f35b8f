"""Opens .npz, .npy, .pt, .safetensors and HDF5 files alike, as arrays by their keys."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.importing.npz_entries import NpzEntry, check_zip
from tensortap._exchange.importing.source import NotImportable, Unreadable, failure_as_unreadable
from tensortap._exchange.importing.torch_files import as_numpy, load_saved
from tensortap._exchange.layout import METADATA

UNNAMED = ""
"""The key of an array that is alone in its file."""


@dataclass(frozen=True)
class Array:
    """Its values are read when asked for."""

    values: Any
    """Has `shape` and `dtype`, and takes a slice of rows or `()`."""
    torch_dtype: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def whole(self) -> NDArray[Any]:
        return np.asarray(self.values[()])

    def rows(self, start: int, count: int = 1) -> NDArray[Any]:
        return np.asarray(self.values[start : start + count])

    def number_dtype(self) -> str:
        """The dtype's name in a run. Raises Unreadable unless it is one of numbers."""
        dtype = self.values.dtype
        if self.torch_dtype or dtype.kind in "biufc":
            return str(self.torch_dtype or dtype.name)
        if dtype.kind in "SUO":
            raise NotImportable("it holds text or objects, and no numbers")
        if dtype.kind != "V" or dtype.names or dtype.itemsize > 2:
            raise Unreadable(f"it holds {dtype.name}, which is no number")
        # NumPy saves only the size of the types of ml_dtypes, and just one of them has two bytes.
        if dtype.itemsize == 2:
            return "bfloat16"
        raise Unreadable("the file does not say which 8-bit type it is. Save it as .safetensors")


@dataclass
class ArrayFile:
    arrays: dict[str, Array] = field(default_factory=dict)
    problems: dict[str, Unreadable] = field(default_factory=dict)
    """The entries that cannot be read."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def add(self, key: str, make: Callable[[], Array]) -> None:
        try:
            with failure_as_unreadable():
                self.arrays[key] = make()
        except Unreadable as reason:
            self.problems[key] = about(key, reason)

    def metadata(self) -> object:
        """What may be the JSON text that describes an export of ours."""
        if METADATA in self.arrays and self.arrays[METADATA].shape == ():
            return self.arrays[METADATA].whole().item()
        return self.attributes.get(METADATA)


def about(key: str, reason: Unreadable) -> Unreadable:
    return reason if key == UNNAMED else type(reason)(f"{key[:100]!r}: {reason}")


def _npz(path: Path, file: ArrayFile, stack: ExitStack, verify: bool) -> None:
    def entry(info: zipfile.ZipInfo) -> Array:
        if not info.filename.endswith(".npy"):
            raise NotImportable("it is no array")
        return Array(NpzEntry(archive, info))

    archive = stack.enter_context(zipfile.ZipFile(path))
    if verify:  # a checksum is met only at an entry's end, when its first rows would be in the run
        check_zip(archive)
    for info in archive.infolist():
        file.add(info.filename.removesuffix(".npy"), partial(entry, info))


def _npy(path: Path, file: ArrayFile, *_: object) -> None:
    file.arrays[UNNAMED] = Array(np.lib.format.open_memmap(path, "r"))


def _hdf5(path: Path, file: ArrayFile, stack: ExitStack, _: bool) -> None:
    import h5py

    def visit(key: str, member: Any) -> None:
        if isinstance(member, h5py.Dataset) and member.shape is not None:
            file.arrays[key] = Array(member)

    opened = stack.enter_context(h5py.File(path, "r"))
    opened.visititems(visit)
    file.attributes = opened.attrs


def _safetensors(path: Path, file: ArrayFile, stack: ExitStack, _: bool) -> None:
    from safetensors import safe_open

    def entry(key: str) -> Array:
        return Array(*as_numpy(opened.get_tensor(key)))

    opened: Any = stack.enter_context(safe_open(path, "pt"))  # NumPy's way has no 8-bit floats
    file.attributes = opened.metadata() or {}
    for key in opened.keys():  # noqa: SIM118
        file.add(key, partial(entry, key))


def saved_array(saved: object) -> Array:
    """Of a tensor, an array or a number that `torch.save` wrote."""
    import torch

    return Array(*as_numpy(saved)) if isinstance(saved, torch.Tensor) else Array(np.asarray(saved))


def _torch(path: Path, file: ArrayFile, _: ExitStack, verify: bool) -> None:
    def add(key: str, saved: object) -> None:
        if isinstance(saved, list | tuple):
            numbers = saved and all(isinstance(each, int | float) for each in saved)
            saved = np.array(saved) if numbers else dict(enumerate(saved))
        if isinstance(saved, dict):
            for inner, value in saved.items():
                add(f"{key}/{inner}" if key else str(inner), value)
        elif key in file.arrays:
            file.problems[key] = about(key, Unreadable("two entries have this name"))
        elif saved is not None:
            file.add(key, partial(saved_array, saved))

    add(UNNAMED, load_saved(path, verify))


SUFFIXES: dict[str, Callable[[Path, ArrayFile, ExitStack, bool], None]] = {
    ".npz": _npz,
    ".npy": _npy,
    ".pt": _torch,
    ".pth": _torch,
    ".safetensors": _safetensors,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
}


@contextmanager
def open_arrays(path: Path, verify: bool = True) -> Iterator[ArrayFile]:
    """Any failure within is Unreadable. `verify` reads the whole file first, for its checksums."""
    with failure_as_unreadable(), ExitStack() as stack:
        file = ArrayFile()
        SUFFIXES[path.suffix.lower()](path, file, stack, verify)
        yield file
