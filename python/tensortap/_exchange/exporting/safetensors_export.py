"""Writes one .safetensors file. docs/internals/export-formats.md has the layout.

The safetensors package takes all of a file's tensors at once, in memory, and a run may be far
larger than that. So this writes the format itself: the header's length, the header, the bytes.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import BadValueError
from tensortap._exchange import layout
from tensortap._exchange.escaping import Labels, escape
from tensortap._exchange.exporting.contents import Contents, Spools, spools_in
from tensortap._exchange.exporting.drafts import draft_of_out
from tensortap._exchange.exporting.options import REDUCER_STATISTICS, ExportOptions
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.exporting.spool import Spooled
from tensortap._reading import Record
from tensortap._terminal import Progress, printable

_LONGEST_HEADER = 100_000_000  # that the safetensors package reads
_SHORTEST_ENTRY = len('"":{"dtype":"U8","shape":[],"data_offsets":[0,0]},')
_UNSAFE = re.compile("[%@]")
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
    return layout.plain_values(record) if record.dtype == "complex32" else record.numpy()


def _without_fields(array: Spooled) -> Spooled:
    """The format has no tables. A row becomes a last dimension, of doubles or else of bytes."""
    if array.dtype.fields is None:
        return array
    doubles = all(field[0] == np.float64 for field in array.dtype.fields.values())
    dtype = np.dtype(np.float64 if doubles else np.uint8)
    return replace(array, dtype=dtype, shape=(*array.shape, array.dtype.itemsize // dtype.itemsize))


def _arrays(
    selection: Selection, contents: Contents, spools: Spools
) -> Iterator[tuple[str, Spooled]]:
    labels = Labels()
    for part in selection.parts:
        place = part.mode, part.rank
        prefix = "" if place == selection.main else f"@{labels.of(*place)}/"
        for name, kind in part.curves:
            keys = layout.Keys(layout.flat_stem(prefix + escape(name, _UNSAFE), kind))
            for key, array in contents.add(part, (name, kind), keys, spools):
                yield key, _without_fields(array)
                if array.dtype == layout.TENSOR_ROW:
                    rows = np.frombuffer(b"".join(array.blocks()), array.dtype)
                    yield keys.beside("calls"), spools[0].add(rows["call"].astype(np.int64))
                    yield keys.beside("lossy"), spools[0].add(rows["lossy"])


def _check_header(length: int) -> None:
    if length > _LONGEST_HEADER:
        raise BadValueError(
            "this export has more tensors than a safetensors header can list. Narrow it with "
            "--kind, --names, --start and --stop, or use --format hdf5."
        )


def _header(selection: Selection, contents: Contents, arrays: list[tuple[str, Spooled]]) -> bytes:
    entries: dict[str, object] = {}
    converted = {}
    end = 0
    for key, array in arrays:
        dtype = array.dtype.name
        offsets = end, (end := end + array.nbytes)
        entries[key] = {"dtype": _DTYPES[dtype], "shape": array.shape, "data_offsets": offsets}
        if array.recorded_dtype not in (None, dtype):
            converted[key] = array.recorded_dtype
    mode, rank = selection.main
    metadata = {
        "format": layout.FORMAT,
        "version": str(layout.VERSION),
        "mode": printable(mode),
        "rank": str(rank),
        "recorded_dtypes": json.dumps(converted),
        "statistics": json.dumps(REDUCER_STATISTICS),
        layout.METADATA: contents.metadata(mode, rank),
    }
    text = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    _check_header(len(text))
    return len(text).to_bytes(8, "little") + text


def write(selection: Selection, options: ExportOptions) -> list[Path]:
    contents = Contents(selection, _values)
    with draft_of_out(options) as draft, spools_in(draft.parent) as spools:
        arrays = []
        least_header = 0
        for key, array in _arrays(selection, contents, spools):
            arrays.append((key, array))
            least_header += len(key) + _SHORTEST_ENTRY
            _check_header(least_header)
        # Readers map the file, and it may have no gaps. Widest first keeps each array aligned.
        arrays.sort(key=lambda entry: -entry[1].dtype.itemsize)
        total = sum(array.nbytes for _, array in arrays)
        with draft.open("wb") as file, Progress("writing", total) as progress:
            file.write(_header(selection, contents, arrays))
            for _, array in arrays:
                for block in array.blocks():
                    progress.advance(file.write(block))
    return [options.out]
