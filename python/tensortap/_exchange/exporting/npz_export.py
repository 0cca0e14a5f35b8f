"""Writes .npz files, holding one step of one name in memory at a time."""

import argparse
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import BadValueError
from tensortap._exchange import npz_layout as layout
from tensortap._exchange.escaping import Labels
from tensortap._exchange.exporting.drafts import Drafts, check_may_replace
from tensortap._exchange.exporting.selection import Part, Selection
from tensortap._exchange.exporting.spool import Spool, Spooled
from tensortap._reading import Record
from tensortap._terminal import Progress


class _Archive:
    """One open file. An entry's header states its shape, so its rows wait in a spool."""

    def __init__(self, archive: zipfile.ZipFile, folder: Path) -> None:
        self._zip = archive
        self._folder = folder
        self._types: dict[tuple[str, tuple[int, ...]], int] = {}

    def add(self, name: str, kind: str, records: Iterable[Record]) -> None:
        key = layout.key_of(name)
        with Spool(self._folder) as spool:
            if kind == "tensor":
                self._add_tensors(key, records, spool)
                return
            rows_of = self._stats_row if kind == "stats" else layout.histogram_rows
            if table := spool.add_table(map(rows_of, records)):
                self._copy(f"{key}@{kind}", table, spool)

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

    def _tensor_row(self, record: Record) -> NDArray[Any]:
        return np.array(self._identity(record), layout.RECORD_ROW)

    def _add_tensors(self, key: str, records: Iterable[Record], spool: Spool) -> None:
        if not (tensors := spool.add_tensors(records, layout.plain_values, self._tensor_row)):
            return
        if stack := tensors.stacked():
            self._copy(key, stack, spool)
        else:
            for row, tensor in enumerate(tensors.each()):
                self._copy(f"{key}@{row}", tensor, spool)
        self._add_array(f"{key}@steps", tensors.rows["step"])
        self._add_array(f"{key}@records", tensors.rows)

    def _open(self, key: str) -> IO[bytes]:
        return self._zip.open(f"{key}.npy", "w", force_zip64=True)

    def _add_array(self, key: str, array: NDArray[Any]) -> None:
        with self._open(key) as entry:
            np.save(entry, array, allow_pickle=False)

    def _copy(self, key: str, array: Spooled, spool: Spool) -> None:
        descr = np.lib.format.dtype_to_descr(array.dtype)
        with self._open(key) as entry:
            header = {"descr": descr, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(entry, header)
            for block in spool.blocks(array):
                entry.write(block)


def _plan(parts: list[Part], out: Path, steps: int | None) -> dict[Path, tuple[Part, int, int]]:
    """Each file, with its part and its first and last step."""
    plan = {}
    labels = Labels()
    for part in parts:
        label = labels.of(part.mode, part.rank)
        size = steps or len(part.steps)
        for number, start in enumerate(range(0, len(part.steps), size)):
            chunk = part.steps[start : start + size]
            plan[out / f"{label}.{number:06}.npz"] = part, chunk[0], chunk[-1]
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
    check_may_replace(earlier, options)
    with Drafts(earlier) as drafts, Progress("exporting", selection.total) as progress:
        for path, (part, first, last) in plan.items():
            draft = drafts.add(path)
            with zipfile.ZipFile(draft, "w") as file:
                archive = _Archive(file, draft.parent)
                for name, kind in part.curves:
                    archive.add(
                        name, kind, selection.records(part, name, kind, first, last, progress)
                    )
                archive.add_metadata(part)
    return list(plan)
