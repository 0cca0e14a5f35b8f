"""The run that an import adds to."""

import json
import math
import time
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._errors import DamageError
from tensortap._exchange.importing.source import Item, as_bytes, stats_payload
from tensortap._reading import Reader, Record
from tensortap._reading.reader import records_at

_Curve = tuple[str, str, str, int]  # name, kind, mode, rank
_Place = tuple[str, str, int, int]  # name, mode, step, call


def _is_copy(item: Item, record: Record) -> bool:
    if (record.call, record.dtype, record.shape) != (item.call, item.dtype, item.shape):
        return False
    if item.ns_since_epoch is not None and record.ns_since_epoch != item.ns_since_epoch:
        return False
    if record.stats is not None:
        return np.array_equal(item.data, stats_payload(partial(getattr, record.stats)))
    stored = as_bytes(record.numpy()) if record.kind == "tensor" else record._bytes
    return stored is not None and np.array_equal(item.data, stored)


def _as_sparse(item: Item, dimensions: int) -> NDArray[np.uint8]:
    """The payload of a coalesced COO tensor, with the entries that have any bit set."""
    outer = item.shape[:dimensions]
    entries = item.data.reshape(*outer, item.data.size // max(math.prod(outer), 1))
    present = entries.any(axis=-1)
    indices = np.argwhere(present).T.astype(np.int64)
    parts = np.array(indices.shape, np.int64), indices, entries[present]
    return np.concatenate([as_bytes(part) for part in parts])


class Destination:
    """Adds the items that the run lacks, as a new attempt for each history and rank."""

    def __init__(self, run: Path) -> None:
        _reader_ext.create_run(run)
        self._reader = Reader(run)
        self._open: _reader_ext.ImportedAttempt | None = None
        self._open_for: tuple[str, int] | None = None
        # What the run held when the open history began, as each name comes up.
        self._earlier_steps: dict[_Curve, NDArray[np.int64]] = {}
        self._masks: dict[_Place, NDArray[np.uint8]] = {}  # the open attempt's, as bits
        self._had_records = bool(self._reader.names())
        self.added = 0
        self.present = 0
        self.steps_back: str | None = None
        """A name that got a step below the latest that it had before this import."""

    def __enter__(self) -> "Destination":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._finish()
        elif self._open is not None:
            self._open.abandon()

    def add(self, item: Item, history: str) -> None:
        if self._open_for != (history, item.rank):
            self._finish()
            self._open_for = history, item.rank
        steps = self._steps_before(item)
        place = int(np.searchsorted(steps, item.step))
        known_step = place < steps.size and steps[place] == item.step
        if known_step and self._holds(item):
            self.present += 1
            return
        if self._had_records and steps.size and steps[-1] > item.step:
            self.steps_back = item.name
        if self._open is None:
            self._open = _reader_ext.ImportedAttempt(self._reader.path, item.rank, item.meta)
        is_mask = item.name.startswith("mask/") and (item.kind, item.dtype) == ("tensor", "bool")
        layout, data = "dense", item.data
        if (masked := self._under_mask(item)) is not None:
            layout, data = "masked", masked
        elif item.sparse_dims is not None and item.kind == "tensor":
            layout, data = "sparse", _as_sparse(item, item.sparse_dims)
        self._open.append(
            name=item.name,
            mode=item.mode,
            kind=item.kind,
            attributes=item.attributes,
            dtype=item.dtype,
            shape=item.shape,
            step=item.step,
            call=item.call,
            ns_since_epoch=time.time_ns() if item.ns_since_epoch is None else item.ns_since_epoch,
            data=data,
            layout=layout,
            never_expires=is_mask,
        )
        if is_mask:
            self._masks[item.name, item.mode, item.step, item.call] = np.packbits(item.data)
        self.added += 1

    def _under_mask(self, item: Item) -> NDArray[np.uint8] | None:
        """A selective gradient's stored elements, if its mask is in this attempt too."""
        if item.kind != "tensor" or not self._masks or not item.attributes:
            return None
        try:
            mask = json.loads(item.attributes)["mask"]
            bits = self._masks[mask["name"], mask["mode"], mask["step"], mask["call"]]
            elements = item.data.reshape(math.prod(item.shape), -1)
        except (ValueError, KeyError, TypeError):
            return None
        return as_bytes(elements[np.unpackbits(bits, count=len(elements)).view(bool)])

    def _steps_before(self, item: Item) -> NDArray[np.int64]:
        curve = item.name, item.kind, item.mode, item.rank
        if curve not in self._earlier_steps:
            steps = self._reader.steps(item.name, item.kind, mode=item.mode, rank=item.rank)
            self._earlier_steps[curve] = np.array(steps, np.int64)
        return self._earlier_steps[curve]

    def _holds(self, item: Item) -> bool:
        try:
            records = records_at(
                self._reader, item.name, item.kind, item.step, mode=item.mode, rank=item.rank
            )
        except DamageError:
            return False  # importing it again mends the run
        return any(_is_copy(item, record) for record in records)

    def _finish(self) -> None:
        if self._open is not None:
            self._open.finish()
        self._open = None
        self._earlier_steps.clear()
        self._masks.clear()
