"""What TensorBoard shows of one name at one step, and the file that holds such events."""

import re
import struct
import time
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

from tensortap import _reader_ext
from tensortap._exchange.escaping import percent_codes
from tensortap._exchange.exporting.selection import Selection
from tensortap._exchange.exporting.table_rows import STATISTICS, number_of
from tensortap._reading import Histogram, Record, Stats

_BUFFER_BYTES = 1 << 16
# A scalar keeps its name, unless that ends as another name's tags do, or as an escape of those.
_ENDING = f"(?:{'|'.join(STATISTICS)}|histogram)\\Z"
_AMBIGUOUS = re.compile(f"@(?={_ENDING})|%(?=(?:25)*40{_ENDING})")
_ALL_OF_STATS = attrgetter(*STATISTICS)
_STORED_OF_STATS = attrgetter(*(each for each in STATISTICS if each not in ("absmax", "rms", "l2")))


@lru_cache(maxsize=1024)
def _statistics_form(name: str) -> tuple[Summary, list[Summary.Value]]:
    """Filling in a name's values takes a fraction of the time of making them."""
    summary = Summary()
    return summary, [summary.value.add(tag=f"{name}@{field}") for field in STATISTICS]


def _statistics(name: str, stats: Stats) -> Summary:
    """Valid until the next call."""
    summary, values = _statistics_form(name)
    for value, number in zip(values, _ALL_OF_STATS(stats), strict=True):
        value.simple_value = number
    return summary


def _with_checksum(data: bytes) -> bytes:
    """As in a TFRecord. TensorBoard's own writer computes it in Python, byte by byte."""
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _buckets(histogram: Histogram) -> HistogramProto:
    edges, counts = np.nan_to_num(histogram.edges), histogram.counts
    middles = edges[:-1] / 2 + edges[1:] / 2
    with np.errstate(all="ignore"):  # the sums are estimates, which TensorBoard does not draw
        sums = {"sum": (middles * counts).sum(), "sum_squares": (middles * counts * middles).sum()}
    return HistogramProto(
        min=edges[0],
        max=edges[-1],
        num=counts.sum(),
        bucket_limit=edges[1:].tolist(),
        bucket=counts.tolist(),
        **sums,
    )


class Point:
    """One name's records at one step. TensorBoard has no calls, so they merge as in the Reader."""

    def __init__(self, live: bool = False) -> None:
        """`live` says that the run may hold other calls of the step, or replace these."""
        self._live = live
        self._stats: list[Stats] = []
        self._last_calls: dict[str, Record] = {}  # by kind
        self._number: float | None = None

    def add(self, record: Record) -> None:
        if record.stats and not self._live:
            self._stats.append(record.stats)
        if self._last_calls.get(record.kind, record).call > record.call:  # as gradients come
            return
        if record.kind == "tensor":
            self._number = number_of(record)
            if self._number is None:  # a step may be huge
                record = replace(record, mask=None, _bytes=None, _sparse=None)
        self._last_calls[record.kind] = record

    def event(self, selection: Selection, complete: bool = True) -> Event:
        """`complete` says that all of the step's records so far were added here."""
        latest = max(self._last_calls.values(), key=lambda record: record.ns_since_epoch)
        event = Event(step=latest.step, wall_time=latest.ns_since_epoch / 1e9)
        add, name, reader = event.summary.value.add, latest.name, selection.reader
        if self._number is not None:
            tag = _AMBIGUOUS.sub(lambda found: percent_codes(found[0]), name)
            add(tag=tag, simple_value=self._number)
        if record := self._source_of("stats"):
            stats = record.stats if complete and record.call == 0 else None
            if stats is None and self._stats:
                stats = Stats(**_reader_ext.merge_stats(list(map(_STORED_OF_STATS, self._stats))))
            if stats := stats or selection.summary(reader.stats, record):
                event.summary.MergeFrom(_statistics(name, stats))
        if record := self._source_of("histogram"):
            histogram = record.histogram if complete and record.call == 0 else None
            histogram = histogram or selection.summary(reader.histogram, record)
            if histogram and histogram.counts.size:
                add(tag=f"{name}@histogram", histo=_buckets(histogram))
        return event

    def _source_of(self, kind: str) -> Record | None:
        """A record of that kind, or else a tensor to compute it from."""
        tensor = self._last_calls.get("tensor") if self._number is None else None
        return self._last_calls.get(kind, tensor)


class EventFile:
    """Open only while it writes, since a run may have more ranks than a process has files."""

    def __init__(self, path: Path, version: int) -> None:
        self.path = path
        self._buffer = bytearray()
        self.add(Event(wall_time=time.time(), file_version=f"brain.Event:{version}"))

    def add(self, event: Event) -> None:
        data = event.SerializeToString()
        self._buffer += _with_checksum(struct.pack("<Q", len(data))) + _with_checksum(data)
        if len(self._buffer) >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if data := self._buffer:
            self._buffer = bytearray()
            with self.path.open("ab") as file:
                file.write(data)
