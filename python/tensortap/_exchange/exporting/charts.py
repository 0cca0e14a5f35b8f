"""Sends a run's points to a tool that draws them, once or as the run goes."""

import time
from collections import defaultdict
from itertools import groupby
from operator import attrgetter
from typing import Protocol

from tensortap._exchange.exporting.points import Calls, Point
from tensortap._exchange.exporting.selection import Part, Selection
from tensortap._reading import Record

_FLUSH_SECONDS = 0.5
_QUIET_SECONDS = 2


class Charts(Protocol):
    def add(self, mode: str, rank: int, points: list[Point]) -> None:
        """The points are of one step."""

    def flush(self) -> None: ...


class _OpenStep:
    """Of one mode and rank. Its records wait here for their further calls."""

    def __init__(self, selection: Selection, charts: Charts, mode: str, rank: int) -> None:
        self._charts, self._mode, self._rank = charts, mode, rank
        self._calls: defaultdict[str, Calls] = defaultdict(lambda: Calls(selection))
        self._place: tuple[int, int] | None = None  # attempt and step
        self._complete = True  # no part of the step has been sent yet
        self.last_record_at = 0.0

    def add(self, record: Record) -> None:
        place = record.attempt, record.step
        if self._place != place:
            self.send()
            self._place, self._complete = place, True
        self._calls[record.name].add(record)
        self.last_record_at = time.monotonic()

    def send(self) -> None:
        points = [self._calls.pop(name).point(self._complete) for name in list(self._calls)]
        if points:
            self._charts.add(self._mode, self._rank, points)
        self._complete = False


def _send_stored(selection: Selection, part: Part, charts: Charts, live: int | None = None) -> None:
    """Leaves out the attempts from `live` on."""
    for _, of_step in groupby(selection.records(part), attrgetter("step")):
        calls: defaultdict[str, Calls] = defaultdict(lambda: Calls(selection))
        for record in of_step:
            if live is None or record.attempt < live:
                calls[record.name].add(record)
            else:
                selection.read -= 1  # it is counted when it is followed
        if calls:
            charts.add(part.mode, part.rank, [each.point() for each in calls.values()])


def _follow(selection: Selection, charts: Charts, first_attempts: dict[int, int]) -> None:
    steps: dict[tuple[str, int], _OpenStep] = {}
    next_flush = 0.0
    try:
        for record in selection.follow(_FLUSH_SECONDS, first_attempts):
            if record is not None:
                if (part := (record.mode, record.rank)) not in steps:
                    steps[part] = _OpenStep(selection, charts, *part)
                steps[part].add(record)
            if (now := time.monotonic()) >= next_flush:
                for step in steps.values():
                    if now - step.last_record_at >= _QUIET_SECONDS:
                        step.send()
                charts.flush()
                next_flush = time.monotonic() + _FLUSH_SECONDS
    finally:
        for step in steps.values():
            step.send()


def send(selection: Selection, charts: Charts) -> None:
    """A follower gives every attempt's records, so it is left only those that are still going."""
    ranks = selection.reader.status().ranks if selection.options.follow else []
    going = any(rank.state == "running" for rank in ranks)
    live = {rank.rank: rank.attempt + (rank.state != "running") for rank in ranks if going}
    try:
        if not going or any(live.values()):
            for part in selection.parts:
                _send_stored(selection, part, charts, live.get(part.rank, 0) if going else None)
        if going:
            _follow(selection, charts, live)
    finally:
        charts.flush()
