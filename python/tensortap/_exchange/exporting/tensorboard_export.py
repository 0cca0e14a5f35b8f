"""Writes TensorBoard event files, once or as the run goes.

docs/internals/export-formats.md has the tags.
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto

from tensortap._errors import BadValueError
from tensortap._exchange.escaping import Labels
from tensortap._exchange.event_files import framed
from tensortap._exchange.exporting.charts import send
from tensortap._exchange.exporting.drafts import Drafts, check_may_replace
from tensortap._exchange.exporting.options import ExportOptions
from tensortap._exchange.exporting.points import Bins, Point
from tensortap._exchange.exporting.selection import Selection

_FILE_NAME = "events.out.tfevents.{}.tensortap"
# In a file of version 1, a tag that steps back replaces its later points, which is the Reader's
# rule for a resumed run. Version 2 keeps every point, and is quicker to load name by name.
_LIVE_VERSION, _VERSION = 1, 2
_BUFFER_BYTES = 1 << 16


def _buckets(bins: Bins) -> HistogramProto:
    edges, counts = bins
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


def _event(point: Point) -> Event:
    event = Event(step=point.step, wall_time=point.ns_since_epoch / 1e9)
    add = event.summary.value.add
    for tag, number in point.numbers.items():
        add(tag=tag, simple_value=number)
    for tag, bins in point.histograms.items():
        add(tag=tag, histo=_buckets(bins))
    return event


class _EventFile:
    """Open only while it writes, since a run may have more ranks than a process has files."""

    def __init__(self, path: Path, version: int) -> None:
        self._path = path
        self._buffer = bytearray()
        self.add(Event(wall_time=time.time(), file_version=f"brain.Event:{version}"))

    def add(self, event: Event) -> None:
        self._buffer += framed(event)
        if len(self._buffer) >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if data := self._buffer:
            self._buffer = bytearray()
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.write(data)


class _Folder:
    """OUT. TensorBoard takes each folder with event files for a run."""

    def __init__(
        self, out: Path, main: tuple[str, int], open_file: Callable[[Path], _EventFile]
    ) -> None:
        self._out, self._main, self._open_file = out, main, open_file
        self._labels = Labels()
        # A TensorBoard that is open reads only files that sort after those it knows.
        self._file_name = _FILE_NAME.format(f"{time.time():.6f}")
        self._files: dict[tuple[str, int], _EventFile] = {}
        self.paths: list[Path] = []

    def add(self, mode: str, rank: int, points: list[Point]) -> None:
        if (mode, rank) not in self._files:
            label = "" if (mode, rank) == self._main else self._labels.of(mode, rank)
            self.paths.append(self._out / label / self._file_name)
            self._files[mode, rank] = self._open_file(self.paths[-1])
        for point in points:
            self._files[mode, rank].add(_event(point))

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()


def write(selection: Selection, options: ExportOptions) -> list[Path]:
    out, ours = options.out, _FILE_NAME.format("*")
    if out.exists() and not out.is_dir():
        raise BadValueError(f"{out} is a file. TensorBoard's event files need a folder.")
    earlier = sorted([*out.glob(ours), *out.glob(f"*.rank[0-9]*/{ours}")])
    check_may_replace(earlier, options)
    if options.follow:
        out.mkdir(parents=True, exist_ok=True)
        for path in earlier:
            path.unlink()
        folder = _Folder(out, selection.main, lambda path: _EventFile(path, _LIVE_VERSION))
        send(selection, folder)
    else:
        with Drafts(earlier) as drafts:
            folder = _Folder(out, selection.main, lambda to: _EventFile(drafts.add(to), _VERSION))
            send(selection, folder)
    return folder.paths
