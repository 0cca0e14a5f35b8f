"""What the page asks for. A request names a run by its place on the command line, never by path."""

import bisect
import json
import math
import os
import struct
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tensortap._errors import BadValueError, Error
from tensortap._reading.reader import Reader
from tensortap._reading.replicas import ReplicaWatch
from tensortap._reading.scope import Scope
from tensortap._views.histograms import histogram_history
from tensortap._views.overview import Overviewer, outline
from tensortap._views.slices import slice_of

_T = TypeVar("_T")

_MOST_BUCKETS = 1024
_MOST_LINES = 4096
_MOST_ALERTS = 500


def _plain(value: Any) -> Any:
    """With lists for arrays, and null for the numbers that JSON lacks."""
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if isinstance(value, range):
        return [value.start, value.stop, value.step]
    raise TypeError(f"{type(value).__name__} has no JSON form")


def answer(content: object, status: int = 200) -> Response:
    text = json.dumps(content, default=_plain, allow_nan=False, separators=(",", ":"))
    return Response(text, status, media_type="application/json")


def _integers(request: Request, key: str) -> list[int]:
    text = request.query_params.get(key, "")
    try:
        return [int(part) for part in text.split(",")] if text else []
    except ValueError:
        raise BadValueError(f"{key} is {text!r}, but takes whole numbers.") from None


def _integer(request: Request, key: str) -> int | None:
    return next(iter(_integers(request, key)), None)


def _scope(request: Request) -> Scope:
    return Scope(
        _integer(request, "start"),
        _integer(request, "stop"),
        request.query_params.get("mode"),
        "all" if request.query_params.get("rank") == "all" else _integer(request, "rank"),
    )


def _whole_or_lowest(scope: Scope, ask: Callable[[Scope], _T]) -> _T:
    """For numbers and tensors, which cannot be merged where each rank has its own."""
    try:
        return ask(scope)
    except BadValueError:
        if scope.rank != "all":
            raise
        return ask(replace(scope, rank=None))


def _buckets(request: Request) -> int:
    return min(max(_integer(request, "buckets") or 512, 2), _MOST_BUCKETS)


def _labels(readers: Sequence[Reader]) -> list[str]:
    """As much of each path as tells it from the others."""
    shared = os.path.commonpath([reader.path.parent for reader in readers])
    return [str(reader.path.relative_to(shared)) for reader in readers]


class Api:
    def __init__(self, readers: Sequence[Reader]) -> None:
        self._viewers = [Overviewer(reader) for reader in readers]
        self._labels = _labels(readers)
        self._replicas = [ReplicaWatch(reader) for reader in readers]

    def routes(self) -> list[Route]:
        served = self.runs, self.names, self.overview, self.curves, self.histograms, self.tensor
        return [Route(f"/api/{each.__name__}", each, methods=["GET"]) for each in served]

    def _viewer(self, request: Request) -> Overviewer:
        run = _integer(request, "run") or 0
        if not 0 <= run < len(self._viewers):
            raise BadValueError(f"run is {run}, but must be below {len(self._viewers)}.")
        return self._viewers[run]

    def runs(self, _: Request) -> Response:
        runs: list[dict[str, Any]] = []
        for label, viewer, replicas in zip(
            self._labels, self._viewers, self._replicas, strict=True
        ):
            try:
                reader = Reader(viewer.reader.path)  # which notices that the run is gone
                status, alerts = asdict(reader.status()), reader.alerts()
                status["replica_mismatch"] = replicas.mismatch()
            except Error as error:
                runs.append({"label": label, "error": str(error)})
                continue
            status["alert_count"] = len(alerts)
            # The first ones tell the cause, and the last ones the present.
            del alerts[_MOST_ALERTS // 2 : -_MOST_ALERTS // 2]
            runs.append({"label": label, **status, "alerts": [asdict(each) for each in alerts]})
        return answer(runs)

    def names(self, request: Request) -> Response:
        listings = self._viewer(request).listings(_scope(request).rank)
        return answer([listing._asdict() for listing in listings])

    def overview(self, request: Request) -> Response:
        """The header's length, a JSON header, then the arrays low, high and marks."""
        pattern, stat = request.query_params.get("pattern", "*"), request.query_params.get("stat")
        lines = min(max(_integer(request, "lines") or _MOST_LINES, 1), _MOST_LINES)
        found = self._viewer(request).overview(
            pattern, stat, _scope(request), _buckets(request), lines
        )
        keys = "mode", "names", "name_count", "names_per_line", "width", "faults"
        fields = {key: getattr(found, key) for key in keys}
        header = json.dumps({**fields, "steps": found.steps.tolist()}).encode()
        header += b" " * (-len(header) % 4)
        arrays = (each.tobytes() for each in (found.low, found.high, found.marks))
        body = b"".join([struct.pack("<I", len(header)), header, *arrays])
        return Response(body, media_type="application/octet-stream")

    def curves(self, request: Request) -> Response:
        stats = [each for each in request.query_params.get("stats", "").split(",") if each]
        reader, name = self._viewer(request).reader, request.query_params.get("name", "")
        found = _whole_or_lowest(
            _scope(request), lambda scope: outline(reader, name, stats, scope, _buckets(request))
        )
        curves = dict(zip(stats or ["value"], found.curves, strict=True))
        return answer({"curves": curves, "marked": found.marked_steps, "marks": found.marks})

    def histograms(self, request: Request) -> Response:
        name = request.query_params.get("name", "")
        history = histogram_history(self._viewer(request).reader, name, _scope(request))
        return answer({**asdict(history), "ticks": history.ticks()})

    def tensor(self, request: Request) -> Response:
        """At the stored step nearest to `step`, or else the latest."""
        return _whole_or_lowest(_scope(request), lambda scope: self._tensor(request, scope))

    def _tensor(self, request: Request, scope: Scope) -> Response:
        reader = self._viewer(request).reader
        name, wanted = request.query_params.get("name", ""), _integer(request, "step")
        steps = reader.steps(name, "tensor", mode=scope.mode, rank=scope.rank)
        place = len(steps) - 1
        if wanted is not None and steps:
            place = min(bisect.bisect_left(steps, wanted), place)
            place -= place > 0 and wanted - steps[place - 1] < abs(steps[place] - wanted)
        call = _integer(request, "call")
        record = None
        for choice in dict.fromkeys([call, None]) if steps else ():
            if record := reader.load(
                name, steps[place], mode=scope.mode, rank=scope.rank, call=choice
            ):
                break
        if record is None:
            raise BadValueError(f"{name!r} has no stored tensor. Record it with a TensorListener.")

        keys = "step", "call", "rank", "dtype", "shape", "lossy"
        fields = {key: getattr(record, key) for key in keys}
        fields["previous"] = steps[place - 1] if place > 0 else None
        fields["next"] = steps[place + 1] if place + 1 < len(steps) else None
        if math.prod(record.shape):
            where = (_integers(request, key) for key in ("axes", "index", "window"))
            fields["slice"] = asdict(slice_of(record.numpy(), *where))
        return answer(fields)
