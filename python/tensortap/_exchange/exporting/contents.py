"""Turns records into the arrays of an .npz, HDF5 or safetensors file, and lists them for import."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange import layout
from tensortap._exchange.exporting.selection import Part, Selection
from tensortap._exchange.exporting.spool import Pile, Spool, Spooled
from tensortap._exchange.layout import Keys
from tensortap._reading import Record

Spools = tuple[Spool, Spool]
"""For values and for payloads, which arrive in turns."""


@contextmanager
def spools_in(folder: Path) -> Iterator[Spools]:
    with Spool(folder) as values, Spool(folder) as payloads:
        yield values, payloads


def _cells(record: Record) -> NDArray[Any]:
    """A field for each of the reducer's statistics."""
    assert record.summary is not None
    statistics = record.summary.statistics
    table = np.stack(list(statistics.values()), axis=-1)
    return table.view([(name, table.dtype) for name in statistics])[..., 0]


class Contents:
    """Of one file."""

    def __init__(
        self,
        selection: Selection,
        values_of: Callable[[Record], NDArray[Any]] = layout.plain_values,
    ) -> None:
        self._selection = selection
        self._meta = selection.reader.meta
        self._values_of = values_of
        self._types: dict[tuple[str, tuple[int, ...], str, int | None], int] = {}
        self._curves: list[dict[str, object]] = []

    def add(
        self,
        part: Part,
        curve: tuple[str, str],
        keys: Keys,
        spools: Spools,
        steps: list[int] | None = None,
    ) -> Iterator[tuple[str, Spooled]]:
        """The curve's arrays, with their keys."""
        name, kind = curve
        values, payloads = Pile(spools[0]), Pile(spools[1])
        packed = bytearray()
        for record in self._selection.records(part, curve, steps):
            row = self._spool_record(record, values, payloads)
            packed += row.tobytes()
        if not packed:
            return
        self._curves.append(
            {"name": name, "kind": kind, "mode": part.mode, "rank": part.rank, "key": keys.stem}
        )
        rows = np.frombuffer(packed, row.dtype)
        if kind == "stats":
            yield keys.values, spools[0].add(rows)
            return
        if whole := values.joined() if kind == "histogram" else values.stacked():
            yield keys.values, whole
        else:
            yield from ((keys.row(number), one) for number, one in enumerate(values.each()))
        yield keys.beside("steps"), spools[0].add(rows["step"])
        yield keys.beside("records"), spools[0].add(rows)
        if kind != "tensor":
            yield keys.beside("payloads"), payloads.joined()

    def metadata(self, mode: str, rank: int) -> str:
        types = [
            {"dtype": dtype, "shape": shape}
            | ({"attributes": attributes} if attributes else {})
            | ({} if sparse is None else {"sparse_dims": sparse})
            for dtype, shape, attributes, sparse in self._types
        ]
        about = {"format": layout.FORMAT, "version": layout.VERSION, "mode": mode, "rank": rank}
        return json.dumps({**about, "meta": self._meta, "types": types, "curves": self._curves})

    def _spool_record(self, record: Record, values: Pile, payloads: Pile) -> NDArray[Any]:
        """Returns its row."""
        sparse_dims = None if record._sparse is None else record._sparse[0]
        record_type = record.dtype, record.shape, record._attributes, sparse_dims
        number = self._types.setdefault(record_type, len(self._types))
        head = record.step, record.call, number, record.seq, record.ns_since_epoch, record.attempt
        if record.stats is not None:
            statistics = (getattr(record.stats, field) for field in layout.STATISTICS)
            return np.array((*head, *statistics), layout.STATS_ROW)
        if record.kind == "tensor":
            values.add(self._values_of(record), record.dtype)
            return np.array((*head, record.lossy), layout.TENSOR_ROW)
        assert record._bytes is not None
        values.add(_cells(record) if record.summary else layout.histogram_rows(record))
        payloads.add(record._bytes)
        return np.array((*head, record._bytes.size), layout.PAYLOAD_ROW)
