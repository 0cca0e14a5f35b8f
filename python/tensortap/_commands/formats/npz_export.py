"""Writes .npz files, holding one step of one name in memory at a time."""

import argparse
import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from tensortap._commands.formats import npz_layout as layout
from tensortap._commands.formats.selection import Part, Selection
from tensortap._commands.terminal import Progress
from tensortap._errors import BadValueError
from tensortap._reading import Record

_BLOCK_BYTES = 1 << 20
_SPOOL_BYTES = 16 << 20
_MOST_DIMENSIONS = 32  # that NumPy 1 reads


class _Archive:
    """One open file. An entry's header states its shape, so its rows wait in a spool."""

    def __init__(self, archive: zipfile.ZipFile, folder: Path) -> None:
        self._zip = archive
        self._folder = folder
        self._types: dict[tuple[str, tuple[int, ...]], int] = {}

    def add(self, name: str, kind: str, records: Iterable[Record]) -> None:
        key = layout.key_of(name)
        with SpooledTemporaryFile(_SPOOL_BYTES, dir=str(self._folder)) as spool:
            if kind == "tensor":
                self._add_tensors(key, records, spool)
            elif kind == "stats":
                self._add_table(f"{key}@stats", map(self._stats_row, records), spool)
            else:
                self._add_table(f"{key}@histogram", map(_histogram_rows, records), spool)

    def add_metadata(self, part: Part) -> None:
        metadata = {
            "format": layout.FORMAT,
            "version": layout.VERSION,
            "mode": part.mode,
            "rank": part.rank,
            "types": [{"dtype": dtype, "shape": shape} for dtype, shape in self._types],
        }
        self._add_array(layout.METADATA, np.array(json.dumps(metadata)))

    def _identity(self, record: Record) -> tuple[int, ...]:
        number = self._types.setdefault((record.dtype, record.shape), len(self._types))
        return record.step, record.call, number, record.seq, record.ns_since_epoch

    def _stats_row(self, record: Record) -> NDArray[Any]:
        values = (getattr(record.stats, field) for field, _ in layout.STATISTICS)
        return np.array([(*self._identity(record), *values)], layout.STATS_ROW)

    def _add_tensors(self, key: str, records: Iterable[Record], spool: IO[bytes]) -> None:
        packed = bytearray()
        for record in records:
            _spool(spool, layout.widen(record.numpy(), record.dtype))
            packed += np.array(self._identity(record), layout.RECORD_ROW).tobytes()
        if not packed:
            return
        rows = np.frombuffer(packed, layout.RECORD_ROW)
        types = list(self._types)
        spool.seek(0)
        dtype, shape = types[rows["type"][0]]
        if (rows["type"] == rows["type"][0]).all() and len(shape) < _MOST_DIMENSIONS:
            self._copy(key, layout.plain_dtype(dtype), (len(rows), *shape), spool)
        else:
            for row, number in enumerate(rows["type"]):
                dtype, shape = types[number]
                self._copy(f"{key}@{row}", layout.plain_dtype(dtype), shape, spool)
        self._add_array(f"{key}@steps", rows["step"])
        self._add_array(f"{key}@records", rows)

    def _add_table(self, key: str, blocks: Iterable[NDArray[Any]], spool: IO[bytes]) -> None:
        dtype = None
        for block in blocks:
            dtype = block.dtype
            _spool(spool, block)
        if dtype is not None:
            rows = spool.tell() // dtype.itemsize
            spool.seek(0)
            self._copy(key, dtype, (rows,), spool)

    def _open(self, key: str) -> IO[bytes]:
        return self._zip.open(f"{key}.npy", "w", force_zip64=True)

    def _add_array(self, key: str, array: NDArray[Any]) -> None:
        with self._open(key) as entry:
            np.save(entry, array, allow_pickle=False)

    def _copy(self, key: str, dtype: np.dtype[Any], shape: Sequence[int], spool: IO[bytes]) -> None:
        descr = np.lib.format.dtype_to_descr(dtype)
        with self._open(key) as entry:
            header = {"descr": descr, "fortran_order": False, "shape": tuple(shape)}
            np.lib.format.write_array_header_1_0(entry, header)
            for left in range(math.prod(shape) * dtype.itemsize, 0, -_BLOCK_BYTES):
                entry.write(spool.read(min(left, _BLOCK_BYTES)))


def _spool(spool: IO[bytes], flat: NDArray[Any]) -> None:
    """In blocks, or the spool would copy a large tensor in memory before moving to disk."""
    data = flat.view(np.uint8).data
    for start in range(0, len(data), _BLOCK_BYTES):
        spool.write(data[start : start + _BLOCK_BYTES])


def _histogram_rows(record: Record) -> NDArray[Any]:
    histogram = record.histogram
    assert histogram is not None
    bins = [
        *zip(histogram.edges[:-1], histogram.edges[1:], histogram.counts, strict=True),
        (-math.inf, -math.inf, histogram.neginf),
        (math.inf, math.inf, histogram.posinf),
        (math.nan, math.nan, histogram.nan),
    ]
    rows = [(record.step, record.call, low, high, count) for low, high, count in bins if count]
    return np.array(rows, layout.HISTOGRAM_ROW)


@contextmanager
def _new_archive(path: Path) -> Iterator[_Archive]:
    """The file appears whole or not at all."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            yield _Archive(archive, path.parent)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _plan(parts: list[Part], out: Path, steps: int | None) -> dict[Path, tuple[Part, int, int]]:
    """Each file, with its part and its first and last step."""
    plan = {}
    labels: dict[str, str] = {}
    for part in parts:
        # A mode is any text, so it is escaped, and numbered where it would be too long a name.
        label = quote(part.mode, safe="", errors="surrogateescape").replace(".", "%2E")
        label = labels.setdefault(part.mode, label if len(label) <= 100 else f"mode@{len(labels)}")
        size = steps or len(part.steps)
        for number, start in enumerate(range(0, len(part.steps), size)):
            chunk = part.steps[start : start + size]
            plan[out / f"{label}.rank{part.rank}.{number:06}.npz"] = part, chunk[0], chunk[-1]
    if out.suffix != ".npz" or out.is_dir():
        return plan
    if len(plan) > 1:
        raise BadValueError(
            f"this export needs {len(plan)} files, one for each mode, rank and --buffer-steps. "
            f"Give a folder in place of {out}, or narrow it with --mode and --rank."
        )
    return {out: plan.popitem()[1]}


def _earlier_files(out: Path) -> list[Path]:
    if out.is_dir():
        return sorted(path for path in out.iterdir() if layout.FILE_NAME.fullmatch(path.name))
    if out.exists() and out.suffix != ".npz":
        raise BadValueError(f"{out} is a file. Give a folder, or a name that ends in .npz.")
    return [out] if out.exists() else []


def write(selection: Selection, options: argparse.Namespace) -> list[Path]:
    plan = _plan(selection.parts, options.out, options.buffer_steps)
    earlier = _earlier_files(options.out)
    if earlier and not options.overwrite:
        raise BadValueError(f"{earlier[0]} exists. Add --overwrite, or export to another place.")
    next(iter(plan)).parent.mkdir(parents=True, exist_ok=True)
    with Progress("exporting", selection.total) as progress:
        for path, (part, first, last) in plan.items():
            with _new_archive(path) as archive:
                for name, kind in part.curves:
                    archive.add(
                        name, kind, selection.records(part, name, kind, first, last, progress)
                    )
                archive.add_metadata(part)
    for stale in set(earlier) - set(plan):
        stale.unlink()
    return list(plan)
