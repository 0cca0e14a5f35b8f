"""Writes one .safetensors file. docs/export-formats.md has the layout.

The safetensors package takes all of a file's tensors at once, in memory, and a run may be far
larger than that. So this writes the format itself: the header's length, the header, the bytes.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import BadValueError
from tensortap._exchange import npz_layout
from tensortap._exchange.escaping import Labels, escape
from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.exporting.spool import Spool, Spooled
from tensortap._reading import Record
from tensortap._terminal import Progress, printable

_VERSION = 1
_LONGEST_HEADER = 100_000_000  # that the safetensors package reads
_SHORTEST_ENTRY = len('"":{"dtype":"U8","shape":[],"data_offsets":[0,0]},')
_UNSAFE = re.compile("[%@]")
_ROW = np.dtype([("steps", "<i8"), ("calls", "<i8"), ("lossy", "?")])
_DTYPES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}


def _values(record: Record) -> NDArray[Any]:
    if record.dtype == "complex128":  # as torch.view_as_real
        return record.numpy().reshape(-1).view(np.float64).reshape(*record.shape, 2)
    return npz_layout.plain_values(record) if record.dtype == "complex32" else record.numpy()


def _row(record: Record) -> NDArray[Any]:
    return np.array((record.step, record.call, record.lossy), _ROW)


def _spool_arrays(selection: Selection, spool: Spool) -> Iterator[tuple[str, Spooled]]:
    labels = Labels()
    with Progress("reading", selection.total) as progress:
        for part in selection.parts:
            prefix = "" if part is selection.main_part else f"@{labels.of(part.mode, part.rank)}/"
            for name, kind in part.curves:
                key = prefix + escape(name, _UNSAFE)
                records = selection.curve(part, name, kind, progress)
                if not (tensors := spool.add_tensors(records, _values, _row)):
                    continue
                if stack := tensors.stacked():
                    yield key, stack
                else:
                    yield from ((f"{key}@{row}", one) for row, one in enumerate(tensors.each()))
                for column in _ROW.names or ():
                    yield f"{key}@{column}", spool.add(tensors.rows[column])


def _check_header(length: int) -> None:
    if length > _LONGEST_HEADER:
        raise BadValueError(
            "this export has more tensors than a safetensors header can list. Narrow it with "
            "--names, --start and --stop, or use --format hdf5."
        )


def _header(selection: Selection, arrays: list[tuple[str, Spooled]]) -> bytes:
    entries: dict[str, object] = {}
    converted = {}
    end = 0
    for key, array in arrays:
        dtype = array.dtype.name
        offsets = end, (end := end + array.nbytes)
        entries[key] = {"dtype": _DTYPES[dtype], "shape": array.shape, "data_offsets": offsets}
        if array.recorded_dtype not in (None, dtype):
            converted[key] = array.recorded_dtype
    metadata = {
        "format": npz_layout.FORMAT,
        "version": str(_VERSION),
        "mode": printable(selection.main_part.mode),
        "rank": str(selection.main_part.rank),
        "recorded_dtypes": json.dumps(converted),
    }
    text = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    _check_header(len(text))
    return len(text).to_bytes(8, "little") + text


def write(selection: Selection, options: argparse.Namespace) -> list[Path]:
    with draft_of_out(options) as draft, Spool(draft.parent) as spool:
        arrays = []
        least_header = 0
        for key, array in _spool_arrays(selection, spool):
            arrays.append((key, array))
            least_header += len(key) + _SHORTEST_ENTRY
            _check_header(least_header)
        # Readers map the file, and it may have no gaps. Widest first keeps each array aligned.
        arrays.sort(key=lambda entry: -entry[1].dtype.itemsize)
        total = sum(array.nbytes for _, array in arrays)
        with draft.open("wb") as file, Progress("exporting", total) as progress:
            file.write(_header(selection, arrays))
            for _, array in arrays:
                for block in spool.blocks(array):
                    progress.advance(file.write(block))
    return [options.out]
