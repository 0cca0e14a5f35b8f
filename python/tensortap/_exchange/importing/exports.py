"""Reads the .npz, HDF5 and safetensors files that `tensortap export` wrote."""

import heapq
import json
import operator
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange import layout
from tensortap._exchange.importing.array_files import ArrayFile, open_arrays
from tensortap._exchange.importing.source import (
    Item,
    SourceFile,
    Unreadable,
    as_bytes,
    stats_payload,
)
from tensortap._reading.dtypes import numpy_dtype

_ROWS = {"tensor": layout.TENSOR_ROW, "stats": layout.STATS_ROW}
_AGAIN = "Export the run again"


def _metadata(file: ArrayFile) -> dict[str, Any]:
    """Empty unless it is ours: other programs use the same key."""
    if isinstance(text := file.metadata(), str | bytes):
        with suppress(ValueError, RecursionError):
            metadata = json.loads(text)
            if isinstance(metadata, dict) and metadata.get("format") == layout.FORMAT:
                return metadata
    return {}


def is_export(file: ArrayFile) -> bool:
    return bool(_metadata(file)) or str(file.attributes.get("format")) == layout.FORMAT


def _unlisted_curves(file: ArrayFile, metadata: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The first release's .npz files have no list of curves."""
    for key in file.arrays:
        escaped, _, suffix = key.partition("@")
        if kind := {"records": "tensor", "stats": "stats"}.get(suffix):
            curve = {"kind": kind, "key": layout.flat_stem(escaped, kind)}
            yield metadata | curve | {"name": unquote(escaped, errors="surrogateescape")}


def _recorded_bytes(values: NDArray[Any], dtype: str) -> NDArray[np.uint8]:
    if values.dtype == layout.plain_dtype(dtype):
        return as_bytes(layout.narrow(values.ravel(), dtype))
    if values.dtype != (np.float64 if dtype == "complex128" else numpy_dtype(dtype)):
        raise Unreadable("its arrays are not what its metadata says")
    return as_bytes(values)


class _Curve:
    """One name and kind of one mode and rank."""

    def __init__(self, file: ArrayFile, listed: dict[str, Any], nested: bool) -> None:
        self.name, self.kind, self.mode = (str(listed[key]) for key in ("name", "kind", "mode"))
        self.rank = operator.index(listed["rank"])
        self._arrays = file.arrays
        self._keys = keys = layout.Keys(listed["key"], nested)
        table = keys.values if self.kind == "stats" else keys.beside("records")
        self.rows = file.arrays[table].whole()
        if self.rows.dtype.fields is None:  # safetensors has each row's bytes
            self.rows = as_bytes(self.rows).view(_ROWS.get(self.kind, layout.PAYLOAD_ROW))
        self._payloads_read = 0

    def places(self, number: int) -> Iterator[tuple[int, int, int, int]]:
        for at, row in enumerate(self.rows):
            yield int(row["step"]), int(row["seq"]), number, at

    def data(self, at: int, dtype: str) -> NDArray[np.uint8]:
        """Ask for each row in turn."""
        if self.kind == "stats":
            return stats_payload(self.rows[at].__getitem__)
        if self.kind != "tensor":
            start, size = self._payloads_read, int(self.rows[at]["size"])
            self._payloads_read += size
            return as_bytes(self._arrays[self._keys.beside("payloads")].rows(start, size))
        if stack := self._arrays.get(self._keys.values):
            return _recorded_bytes(stack.rows(at), dtype)
        return _recorded_bytes(self._arrays[self._keys.row(at)].whole(), dtype)


def _read(path: Path) -> Iterator[Item | Unreadable]:
    with open_arrays(path) as file:
        if not (metadata := _metadata(file)):
            raise Unreadable(f"an earlier tensortap left out what import needs. {_AGAIN}")
        if (version := metadata["version"]) != layout.VERSION:
            raise Unreadable(f"unknown version {version!r}; a later tensortap may read it")
        if "curves" not in metadata and any(key.endswith("@histogram") for key in file.arrays):
            yield Unreadable(f"its histograms, of which an earlier tensortap kept less. {_AGAIN}")
        listed = metadata["curves"] if "curves" in metadata else _unlisted_curves(file, metadata)
        nested = path.suffix.lower() in (".h5", ".hdf5")
        meta = json.dumps(metadata.get("meta", {}))
        rank_of = operator.attrgetter("rank")
        every = sorted((_Curve(file, each, nested) for each in listed), key=rank_of)
        total = sum(len(curve.rows) for curve in every)
        for _, of_rank in groupby(every, rank_of):
            curves = list(of_rank)
            # The merge restores the execution order, and still reads each array from start to end.
            places = heapq.merge(*(curve.places(number) for number, curve in enumerate(curves)))
            for step, _, number, at in places:
                curve = curves[number]
                row = curve.rows[at]
                described = metadata["types"][row["type"]]
                yield Item(
                    name=curve.name,
                    kind=curve.kind,
                    mode=curve.mode,
                    rank=curve.rank,
                    step=step,
                    call=int(row["call"]),
                    ns_since_epoch=int(row["ns_since_epoch"]),
                    dtype=str(described["dtype"]),
                    shape=tuple(map(operator.index, described["shape"])),
                    attributes=str(described.get("attributes", "")),
                    data=curve.data(at, described["dtype"]),
                    sparse_dims=described.get("sparse_dims"),
                    meta=meta,
                    share=1 / total,
                )


def _history(path: Path) -> tuple[str, int]:
    """The series of files that `path` belongs to, and its place in it."""
    if parts := layout.NPZ_FILE.fullmatch(path.name):
        return str(path.with_name(f"rank{parts['rank']}")), int(parts["number"])
    return str(path), 0


def plan(paths: list[Path]) -> Iterator[SourceFile]:
    for (history, _), path in sorted((_history(path), path) for path in paths):
        yield SourceFile(path, history, partial(_read, path))
