"""The runs that the server shows: those that were named, and those under the named folders."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tensortap import _reader_ext
from tensortap._errors import BadValueError, Error, NoRunError
from tensortap._reading.reader import Reader
from tensortap._reading.replicas import ReplicaWatch
from tensortap._views.overview import Overviewer

_MOST_ALERTS = 500
_IDLE_PER_WORK = 20


class Run:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.viewer = Overviewer(reader)
        self._replicas = ReplicaWatch(reader)

    def describe(self, *, in_full: bool) -> dict[str, Any]:
        try:
            reader = Reader(self.reader.path)  # which notices that the run is gone
            status, alerts = asdict(reader.status()), reader.alerts()
            status |= {"meta": reader.meta, "alert_count": len(alerts)}
            if in_full:
                # The first ones tell the cause, and the last ones the present.
                del alerts[_MOST_ALERTS // 2 : -_MOST_ALERTS // 2]
                status["alerts"] = [asdict(each) for each in alerts]
                status["replica_mismatch"] = self._replicas.mismatch()
        except Error as error:
            return {"error": str(error)}
        return status


def _runs_under(folder: Path) -> Iterator[Path]:
    """A link to a run counts, but no link is searched further."""
    for parent, children, _ in os.walk(folder):
        paths = [Path(parent, child) for child in sorted(children) if not child.startswith(".")]
        runs = [path for path in paths if _reader_ext.holds_run(os.fsencode(path))]
        children[:] = [path.name for path in paths if path not in runs]
        yield from runs


class Runs:
    """A request names a run by its label here, never by a path."""

    def __init__(self, paths: Sequence[str]) -> None:
        named: list[Reader] = []
        self._folders: list[Path] = []
        for path in paths:
            try:
                named.append(Reader(path))
            except NoRunError:
                if not os.path.isdir(path):
                    raise
                self._folders.append(Path(os.path.abspath(path)))
        self._base = os.path.commonpath([*(each.path.parent for each in named), *self._folders])
        self._named = {os.path.relpath(each.path, self._base): Run(each) for each in named}
        self._runs = dict(self._named)
        self._descriptions: dict[str, dict[str, Any]] = {}
        self._next_look = 0.0
        self._lock = threading.Lock()

    def _look(self) -> None:
        """Costs as much as there are runs, so it rests for longer the more there are."""
        with self._lock:
            if (began := time.monotonic()) < self._next_look:
                return
            runs, descriptions = dict(self._named), {}
            for path in (path for folder in self._folders for path in _runs_under(folder)):
                label = os.path.relpath(path, self._base)
                try:
                    runs[label] = self._runs.get(label) or Run(Reader(path))
                except Error as error:
                    descriptions[label] = {"error": str(error)}
            described = {label: run.describe(in_full=False) for label, run in runs.items()}
            self._runs, self._descriptions = runs, described | descriptions
            self._next_look = began + _IDLE_PER_WORK * (time.monotonic() - began)

    def find(self, label: str | None) -> Run:
        """By default the first."""
        if label not in self._runs:
            self._look()
        runs = self._runs
        if run := (runs.get(label) if label else next(iter(runs.values()), None)):
            return run
        raise BadValueError(f"there is no run {label!r} here." if label else "there is no run yet.")

    def describe(self, chosen: str | None) -> list[dict[str, Any]]:
        """Only the chosen run, or else the first, is read afresh and with its alerts."""
        self._look()
        found, runs = dict(self._descriptions), self._runs
        label = chosen if chosen is not None and chosen in found else next(iter(found), "")
        if label in runs:
            found[label] = runs[label].describe(in_full=True)
        return [{"label": label, **fields} for label, fields in found.items()]
