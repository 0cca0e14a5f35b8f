"""Writes TensorBoard event files, once or as the run goes. docs/export-formats.md has the tags."""

import argparse
import heapq
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path

from tensortap._errors import BadValueError
from tensortap._exchange.escaping import Labels
from tensortap._exchange.exporting.drafts import Drafts, check_may_replace
from tensortap._exchange.exporting.selection import Part, Selection
from tensortap._exchange.exporting.tensorboard_events import EventFile, Point
from tensortap._reading import Record
from tensortap._terminal import Progress

_FILE_NAME = "events.out.tfevents.{}.tensortap"
# In a file of version 1, a tag that steps back replaces its later points, which is the Reader's
# rule for a resumed run. Version 2 keeps every point, and is quicker to load name by name.
_LIVE_VERSION, _VERSION = 1, 2
_FLUSH_SECONDS = 0.5
_QUIET_SECONDS = 2


class _Folder:
    """OUT. TensorBoard takes each folder with event files for a run."""

    def __init__(self, options: argparse.Namespace, main: tuple[str, int]) -> None:
        self._out: Path = options.out
        self._main = main
        self._labels = Labels()
        # A TensorBoard that is open reads only files that sort after those it knows.
        self._file_name = _FILE_NAME.format(f"{time.time():.6f}")
        if self._out.exists() and not self._out.is_dir():
            raise BadValueError(f"{self._out} is a file. TensorBoard's event files need a folder.")
        ours = _FILE_NAME.format("*")
        self.earlier = sorted([*self._out.glob(ours), *self._out.glob(f"*.rank[0-9]*/{ours}")])
        check_may_replace(self.earlier, options)

    def file_of(self, mode: str, rank: int) -> Path:
        if (mode, rank) == self._main:
            return self._out / self._file_name
        return self._out / self._labels.of(mode, rank) / self._file_name


def _points(selection: Selection, part: Part, progress: Progress) -> Iterator[Point]:
    step_of = attrgetter("step")
    for name, curves in groupby(part.curves, itemgetter(0)):
        kinds = [selection.curve(part, name, kind, progress) for _, kind in curves]
        attempt = 0  # the kinds share tags, so they must share one history too
        for _, records in groupby(heapq.merge(*kinds, key=step_of), step_of):
            points: defaultdict[int, Point] = defaultdict(Point)
            for record in records:
                points[record.attempt].add(record)
            attempt = max(attempt, *points)
            if attempt in points:
                yield points[attempt]


def write(selection: Selection, options: argparse.Namespace) -> list[Path]:
    folder = _Folder(options, (selection.main_part.mode, selection.main_part.rank))
    paths = [folder.file_of(part.mode, part.rank) for part in selection.parts]
    with Drafts(folder.earlier) as drafts, Progress("exporting", selection.total) as progress:
        for part, path in zip(selection.parts, paths, strict=True):
            file = EventFile(drafts.add(path), _VERSION)
            for point in _points(selection, part, progress):
                file.add(point.event(selection))
            file.flush()
    return paths


@dataclass
class _LiveFile:
    """One mode and rank. A step's points wait here for its further calls."""

    file: EventFile
    selection: Selection
    place: tuple[int, int] | None = None  # attempt and step
    points: defaultdict[str, Point] = field(
        default_factory=lambda: defaultdict(lambda: Point(live=True))
    )
    complete: bool = True  # no part of the step has been written yet
    last_record_at: float = 0

    def add(self, record: Record) -> None:
        if self.place != (record.attempt, record.step):
            self.end_step()
            self.place, self.complete = (record.attempt, record.step), True
        self.points[record.name].add(record)
        self.last_record_at = time.monotonic()

    def end_step(self) -> None:
        for name in list(self.points):
            self.file.add(self.points.pop(name).event(self.selection, self.complete))
        self.complete = False


def follow(selection: Selection, options: argparse.Namespace) -> list[Path]:
    # What the run has so far does not decide, since a trainer may begin with validation.
    folder = _Folder(options, (options.mode or "train", options.rank or 0))
    options.out.mkdir(parents=True, exist_ok=True)
    for path in folder.earlier:
        path.unlink()
    files: dict[tuple[str, int], _LiveFile] = {}
    next_flush = 0.0
    try:
        for record in selection.follow(_FLUSH_SECONDS):
            if record is not None:
                if (part := (record.mode, record.rank)) not in files:
                    path = folder.file_of(*part)
                    path.parent.mkdir(exist_ok=True)
                    files[part] = _LiveFile(EventFile(path, _LIVE_VERSION), selection)
                files[part].add(record)
            if (now := time.monotonic()) >= next_flush:
                for live in files.values():
                    if now - live.last_record_at >= _QUIET_SECONDS:
                        live.end_step()
                    live.file.flush()
                next_flush = time.monotonic() + _FLUSH_SECONDS
    finally:
        for live in files.values():
            live.end_step()
            live.file.flush()
    return [live.file.path for live in files.values()]
