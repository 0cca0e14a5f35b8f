"""Reads .npz files: those of `tensortap export`, and any whose arrays are stacked over steps.

Cerebras activation dumps are of the second sort. They state no steps: act_dumps.npz is followed
by act_dumps_1.npz and so on, each with the next rows.
"""

import heapq
import json
import math
import operator
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange import npz_layout as layout
from tensortap._exchange.importing.npz_entries import Entry, keys_of
from tensortap._exchange.importing.source import (
    Defaults,
    Item,
    SourceFile,
    Unreadable,
    check_zip,
    damage_as_unreadable,
    stats_payload,
)
from tensortap._terminal import counted, note

_Dumps = Callable[[Path], dict[int, int]]  # for a folder, the steps in each dump by its number

_MOST_EMPTY_ROWS = 1_000_000  # they take no room, so the file's size does not bound them
_DUMP = re.compile(r"act_dumps(?:_([1-9]\d{0,8}))?\.npz")


def _rows_in_order(
    archive: zipfile.ZipFile, table: str
) -> tuple[int, Iterator[tuple[int, int, str, int, Any]]]:
    rows: NDArray[Any] = Entry(archive, table).whole()
    return len(rows), ((row["step"], row["seq"], table, at, row) for at, row in enumerate(rows))


def _read_export(archive: zipfile.ZipFile) -> Iterator[Item | Unreadable]:
    metadata = json.loads(Entry(archive, layout.METADATA).whole().item())
    if (metadata["format"], metadata["version"]) != (layout.FORMAT, layout.VERSION):
        raise Unreadable(f"unknown version {metadata['version']!r}; a later tensortap may read it")
    keys = keys_of(archive)
    if any(key.endswith("@histogram") for key in keys):
        yield Unreadable("its histograms, since a table of bins cannot become a record again")
    tables = [_rows_in_order(archive, key) for key in keys if key.endswith(("@records", "@stats"))]
    total = sum(size for size, _ in tables)
    stacked = {key: Entry(archive, key) for key in keys if "@" not in key}

    # The merge restores the execution order, and still reads each array from start to end.
    for step, _, table, at, row in heapq.merge(*(rows for _, rows in tables)):
        key, _, suffix = table.partition("@")
        described = metadata["types"][row["type"]]
        dtype, shape = str(described["dtype"]), tuple(map(operator.index, described["shape"]))
        if suffix == "stats":
            data = stats_payload(row.__getitem__)
        else:
            entry = stacked[key] if key in stacked else Entry(archive, f"{key}@{at}")
            row_shape = entry.shape[1:] if key in stacked else entry.shape
            if (entry.dtype, row_shape) != (layout.plain_dtype(dtype), shape):
                raise Unreadable(f"{key!r} is not what the file's metadata says")
            data = layout.narrow(entry.take(math.prod(shape)), dtype).view(np.uint8)
        yield Item(
            name=layout.name_of(key),
            kind="stats" if suffix == "stats" else "tensor",
            mode=str(metadata["mode"]),
            rank=operator.index(metadata["rank"]),
            step=int(step),
            call=int(row["call"]),
            ns_since_epoch=int(row["ns_since_epoch"]),
            dtype=dtype,
            shape=shape,
            data=data,
            share=1 / total,
        )


def _row_count(entry: Entry) -> int:
    return entry.shape[0] if entry.shape else 1


def _steps_in_dump(path: Path) -> int | None:
    """The number of rows that most of its arrays have, if it can be read."""
    with suppress(Unreadable), damage_as_unreadable(), zipfile.ZipFile(path) as archive:
        counts = Counter(_row_count(Entry(archive, key)) for key in keys_of(archive))
        return counts.most_common(1)[0][0]
    return None


def _dump_number(path: Path) -> int | None:
    parts = _DUMP.fullmatch(path.name)
    return int(parts[1] or 0) if parts else None


def _steps_in_dumps(folder: Path) -> dict[int, int]:
    numbered = ((_dump_number(path), path) for path in folder.glob("act_dumps*.npz"))
    return {n: steps for n, path in numbered if n is not None and (steps := _steps_in_dump(path))}


def _steps_before(path: Path, dumps: _Dumps) -> int:
    """The steps in the dumps that precede this one. A lost one counts as the longest."""
    number = _dump_number(path)
    if not number:
        return 0
    steps = dumps(path.parent)
    known = [count for earlier, count in steps.items() if earlier < number]
    if lost := number - len(known):
        note(
            f"warning: {path} follows {counted(lost, 'missing or damaged dump')}, so its steps are "
            "an estimate."
        )
    return sum(known) + lost * max(steps.values(), default=0)


def _read_stacked(
    archive: zipfile.ZipFile, first_step: int, defaults: Defaults
) -> Iterator[Item | Unreadable]:
    entries = {}
    for key in keys_of(archive):
        try:
            entry = Entry(archive, key)
            if entry.dtype.kind not in "biufc":
                raise Unreadable(f"{key!r} holds {entry.dtype.name}, which is no number")
            if not math.prod(entry.shape) and _row_count(entry) > _MOST_EMPTY_ROWS:
                raise Unreadable(f"{key!r} has {entry.shape[0]} rows and no values")
            entries[key] = entry
        except Unreadable as reason:
            yield reason
    total = sum(map(_row_count, entries.values()))
    for row in range(max(map(_row_count, entries.values()), default=0)):
        for name, entry in entries.items():
            if row < _row_count(entry):
                yield Item(
                    name=name,
                    kind="tensor",
                    mode=defaults.mode or "train",
                    rank=defaults.rank,
                    step=first_step + row,
                    call=0,
                    ns_since_epoch=None,
                    dtype=entry.dtype.name,
                    shape=entry.shape[1:],
                    data=entry.take(math.prod(entry.shape[1:])).view(np.uint8),
                    share=1 / total,
                )


def _read(path: Path, defaults: Defaults, dumps: _Dumps) -> Iterator[Item | Unreadable]:
    with damage_as_unreadable(), zipfile.ZipFile(path) as archive:
        # A checksum is met only at an entry's end, when its first rows would be in the run.
        check_zip(archive)
        if layout.METADATA in keys_of(archive):
            yield from _read_export(archive)
        else:
            first_step = defaults.first_step + _steps_before(path, dumps)
            yield from _read_stacked(archive, first_step, defaults)


def _history(path: Path) -> tuple[str, int]:
    """The series of files that `path` belongs to, and its place in it."""
    if (number := _dump_number(path)) is not None:
        return str(path.with_name("act_dumps.npz")), number
    if parts := layout.FILE_NAME.fullmatch(path.name):
        return str(path.with_name(f"rank{parts['rank']}")), int(parts["number"])
    return str(path), 0


def find(source: Path, defaults: Defaults) -> Iterator[SourceFile]:
    paths = source.rglob("*.npz") if source.is_dir() else [source]
    files = (path for path in paths if path.suffix == ".npz" and path.is_file())
    dumps = cache(_steps_in_dumps)
    for (history, _), path in sorted((_history(path), path) for path in files):
        yield SourceFile(path, history, partial(_read, path, defaults, dumps))
