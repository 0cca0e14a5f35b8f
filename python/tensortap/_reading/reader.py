"""The questions that a run answers."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._reading.alert import Alert
from tensortap._reading.arguments import Rank, as_path, as_query, as_step, as_text, as_timeout
from tensortap._reading.fingerprint import Fingerprint
from tensortap._reading.follower import Follower
from tensortap._reading.record import Record, make_record
from tensortap._reading.statistics import Histogram, Stats, make_stats
from tensortap._reading.status import Gap, RankStatus, Status
from tensortap._reading.trigger import Trigger


class Reader:
    """Reads a run, live or ended. Every call answers from what is committed at that moment.

    `path` is the run's folder, or a TensorBoard event file in it. A Reader never writes to the
    run. Threads may share it, and it pickles as its path.

    Queries narrow by `mode` (default: `train` if the name has it, else what it has), `rank`
    (default: the lowest that has the name; `"all"` is the tensor that the ranks hold together),
    `call` and `attempt`. `names`, `follow` and `gaps` cover every mode and rank by default.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._native = _reader_ext.Reader(as_path(path))

    @property
    def path(self) -> Path:
        """The run's folder, absolute."""
        return self._native.path()

    @property
    def meta(self) -> dict[str, Any]:
        """What the run's Recorders were given as `meta`. A later launch's keys win."""
        return dict(json.loads(self._native.meta()))

    def __repr__(self) -> str:
        return f"Reader({str(self.path)!r})"

    def __reduce__(self) -> tuple[type["Reader"], tuple[Path]]:
        return type(self), (self.path,)

    def names(
        self,
        pattern: str = "*",
        kind: str | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> list[str]:
        """The sorted names that match `pattern`, as `fnmatch.fnmatchcase` would."""
        query = as_query(mode, rank, call, attempt, kind=kind)
        return self._native.names(as_text("pattern", pattern), query)

    def steps(
        self,
        name: str,
        kind: str | None = None,
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> list[int]:
        """The sorted steps that have a record of `name`, with `start <= step < stop`."""
        query = as_query(mode, rank, call, attempt, kind=kind, start=start, stop=stop)
        return self._native.steps(as_text("name", name), query)

    def modes(self) -> list[str]:
        """The sorted modes that have records."""
        return self._native.modes()

    def ranks(self) -> list[int]:
        """The sorted ranks that have opened the run."""
        return self._native.ranks()

    @overload
    def load(
        self,
        name: str,
        step: int,
        latest_only: Literal[True] = True,
        *,
        index: object = None,
        kind: str | None = None,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> Record | None: ...
    @overload
    def load(
        self,
        name: str,
        step: int,
        latest_only: Literal[False],
        *,
        index: object = None,
        kind: str | None = None,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> list[Record] | None: ...
    def load(
        self,
        name: str,
        step: int,
        latest_only: bool = True,
        *,
        index: object = None,
        kind: str | None = None,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> Record | list[Record] | None:
        """The step's latest tensor or number: the last attempt's highest call.

        With `latest_only=False`, all of them, oldest first. `None` if there is none. `kind` asks
        for a reducer's records instead. `index` is a basic slice, as in `np.s_[3, 17]`: only the
        pieces that hold it are read.
        """
        query = as_query(mode, rank, call, attempt, kind=kind, index=index)
        where = as_text("name", name), as_step("step", step), query
        if not latest_only:
            return [make_record(fields) for fields in self._native.load_all(*where)] or None
        fields = self._native.load(*where)
        return None if fields is None else make_record(fields)

    def stats(
        self,
        name: str,
        step: int,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> Stats | None:
        """Statistics over the step's calls, from the tensor if only that was stored, or `None`.

        Of statistics along an axis, each member is an array.
        """
        name, step = as_text("name", name), as_step("step", step)
        mode, fields, summaries = self._native.stats(
            name, step, as_query(mode, rank, call, attempt)
        )
        reduce = partial(self._reduce, name, step, mode, rank, call, attempt)
        return make_stats(fields, summaries, reduce)

    def _reduce(
        self,
        name: str,
        step: int,
        mode: str,
        rank: Rank,
        call: int | None,
        attempt: int | None,
        reducer: str,
    ) -> dict[str, Any] | None:
        return self._native.summary(name, step, reducer, as_query(mode, rank, call, attempt))

    def fingerprint(
        self,
        name: str,
        step: int,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> Fingerprint | None:
        """The fingerprint of the step's calls, from the tensor if only that is there, or `None`."""
        query = as_query(mode, rank, call, attempt)
        fields = self._native.fingerprint(as_text("name", name), as_step("step", step), query)
        return None if fields is None else Fingerprint(**fields)

    def histogram(
        self,
        name: str,
        step: int,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> Histogram | None:
        """The histogram of the step's calls, from the tensor if only that was stored, or `None`."""
        query = as_query(mode, rank, call, attempt)
        fields = self._native.histogram(as_text("name", name), as_step("step", step), query)
        return None if fields is None else Histogram(**fields)

    def series(
        self,
        name: str,
        stat: str | None = None,
        start: int | None = None,
        stop: int | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Steps and values: a statistic or, without `stat`, the mean of each step's numbers.

        Vectors give values of shape `[steps, ...]`, padded with NaN. A restart or a rollback takes
        over from the first step at which it recorded the name, so the curve shows one history.
        """
        query = as_query(mode, rank, call, attempt, start=start, stop=stop)
        field = "" if stat is None else as_text("stat", stat)
        return self._native.series(as_text("name", name), field, query)

    def follow(
        self,
        pattern: str = "*",
        timeout: float | None = None,
        *,
        from_start: bool = False,
        kind: str | None = None,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> Iterator[Record]:
        """The records committed after this call or, with `from_start`, all of them.

        The iterator ends when the run does, or after `timeout` seconds without a record.
        """
        query = as_query(mode, rank, call, attempt, kind=kind)
        seconds = as_timeout(timeout)
        native = self._native.follow(as_text("pattern", pattern), query, bool(from_start))
        return Follower(native, seconds, make_record)

    def status(self) -> Status:
        """The run's state, and its records by their fate."""
        fields = self._native.status()
        fields["ranks"] = [RankStatus(**rank) for rank in fields["ranks"]]
        return Status(**fields)

    def triggers(self, *, rank: Rank = None, attempt: int | None = None) -> list[Trigger]:
        """What asked the flight recorder to keep its window, by rank and then in order."""
        found = self._native.triggers(as_query(None, rank, None, attempt))
        return [Trigger(**fields) for fields in found]

    def gaps(
        self,
        name: str | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        call: int | None = None,
        attempt: int | None = None,
    ) -> list[Gap]:
        """Where records of `name`, or of any name, are missing, and why."""
        query = as_query(mode, rank, call, attempt)
        found = self._native.gaps("" if name is None else as_text("name", name), query)
        return [Gap(**fields) for fields in found]

    @overload
    def alerts(
        self,
        follow: Literal[False] = False,
        timeout: float | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        attempt: int | None = None,
    ) -> list[Alert]: ...
    @overload
    def alerts(
        self,
        follow: Literal[True],
        timeout: float | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        attempt: int | None = None,
    ) -> Iterator[Alert]: ...
    def alerts(
        self,
        follow: bool = False,
        timeout: float | None = None,
        *,
        mode: str | None = None,
        rank: Rank = None,
        attempt: int | None = None,
    ) -> list[Alert] | Iterator[Alert]:
        """The alerts so far, of every mode and rank, by attempt and step.

        With `follow`, an iterator over those and the ones to come. It ends when the run does, or
        after `timeout` seconds without an alert.
        """
        query, seconds = as_query(mode, rank, None, attempt), as_timeout(timeout)
        if not follow:
            return [Alert(**fields) for fields in _reader_ext.alerts(self._native, query)]
        native = _reader_ext.follow_alerts(self._native, query)
        return Follower(native, seconds, lambda fields: Alert(**fields))


def records_at(
    reader: Reader,
    name: str,
    kind: str,
    step: int,
    *,
    mode: str,
    rank: int,
    attempt: int | None = None,
) -> list[Record]:
    """A step's records of any one kind as they were stored, oldest first. For the commands."""
    query = as_query(mode, rank, None, attempt, kind=kind)
    return [make_record(fields) for fields in reader._native.load_all(name, step, query)]


def history_steps(
    reader: Reader,
    name: str,
    kind: str | None = None,
    start: int | None = None,
    stop: int | None = None,
    *,
    mode: str | None,
    rank: Rank,
) -> list[int]:
    """`Reader.steps`, without those that a restart or a rollback has gone back on."""
    query = as_query(mode, rank, None, None, kind=kind, start=start, stop=stop)
    return reader._native.history_steps(as_text("name", name), query)
