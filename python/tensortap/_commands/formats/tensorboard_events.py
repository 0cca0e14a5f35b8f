"""What TensorBoard shows of one name at one step, and the file that holds such events."""

import io
import re
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto
from tensorboard.summary.writer.record_writer import RecordWriter

from tensortap._commands.formats.escaping import percent_codes
from tensortap._commands.formats.selection import Selection
from tensortap._commands.formats.table_rows import STATISTICS, number_of
from tensortap._reading import Histogram, Record

_BUFFER_BYTES = 1 << 16
# A scalar keeps its name, unless that ends as another name's tags do, or as an escape of those.
_ENDING = f"(?:{'|'.join(STATISTICS)}|histogram)\\Z"
_AMBIGUOUS = re.compile(f"@(?={_ENDING})|%(?=(?:25)*40{_ENDING})")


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

    def __init__(self) -> None:
        self._last_calls: dict[str, Record] = {}  # by kind
        self._number: float | None = None

    def add(self, record: Record) -> None:
        if self._last_calls.get(record.kind, record).call > record.call:  # as gradients come
            return
        if record.kind == "tensor":
            self._number = number_of(record)
            record = replace(record, mask=None, _bytes=None, _sparse=None)  # a step may be huge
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
            if stats := stats or selection.summary(reader.stats, record):
                for field in STATISTICS:
                    add(tag=f"{name}@{field}", simple_value=getattr(stats, field))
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
        self._buffer = io.BytesIO()
        self._records = RecordWriter(self._buffer)
        self.add(Event(wall_time=time.time(), file_version=f"brain.Event:{version}"))

    def add(self, event: Event) -> None:
        self._records.write(event.SerializeToString())
        if self._buffer.tell() >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if data := self._buffer.getvalue():
            self._buffer.seek(0)
            self._buffer.truncate()
            with self.path.open("ab") as file:
                file.write(data)
