"""What the page asks for: a function for each request."""

import bisect
import json
import math
import struct
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np
from starlette.responses import Response
from starlette.routing import Route

from tensortap import _reader_ext
from tensortap._errors import BadValueError, Error
from tensortap._reading.analyses import diagnose, diff
from tensortap._reading.reader import Reader, history_steps
from tensortap._reading.scope import Scope
from tensortap._views import headlines, profiles
from tensortap._views.histograms import histogram_history
from tensortap._views.labels import in_layer_order
from tensortap._views.overview import Outline, outline
from tensortap._views.slices import slice_of
from tensortap._views.web.questions import Question, answer
from tensortap._views.web.runs import Run, Runs

_T = TypeVar("_T")

_MOST_LINES = 4096


def _whole_or_lowest(scope: Scope, ask: Callable[[Scope], _T]) -> _T:
    """For what cannot be merged where each rank has its own."""
    try:
        return ask(scope)
    except Error:
        if scope.rank != "all":
            raise
        return ask(replace(scope, rank=None))


def names(run: Run, asked: Question) -> Response:
    listings = run.viewer.listings(asked.scope().rank)
    roles = {
        mode: headlines.headline_names(each.name for each in listings if each.mode == mode)
        for mode in {each.mode for each in listings}
    }
    fields = [each._asdict() | {"logged": _reader_ext.is_logged(each.name)} for each in listings]
    return answer({"listings": fields, "headlines": roles})


def matches(run: Run, asked: Question) -> Response:
    scope = asked.scope()
    found = run.reader.names(asked.text("pattern"), mode=scope.mode, rank=scope.rank)
    return answer(sorted(found, key=in_layer_order))


def overview(run: Run, asked: Question) -> Response:
    """The header's length, a JSON header, then the arrays low, high and marks."""
    pattern, stat = asked.text("pattern") or "*", asked.text("stat") or None
    lines = min(max(asked.integer("lines") or _MOST_LINES, 1), _MOST_LINES)
    found = run.viewer.overview(pattern, stat, asked.scope(), asked.buckets(), lines)
    keys = "mode", "names", "name_count", "names_per_line", "width", "faults"
    fields = {key: getattr(found, key) for key in keys}
    alone = found.names if found.names_per_line == 1 else []
    fields["counters"] = [line for line, name in enumerate(alone) if headlines.is_counter(name)]
    header = json.dumps({**fields, "steps": found.steps.tolist()}).encode()
    header += b" " * (-len(header) % 4)
    arrays = (each.tobytes() for each in (found.low, found.high, found.marks))
    body = b"".join([struct.pack("<I", len(header)), header, *arrays])
    return Response(body, media_type="application/octet-stream")


def _curve_fields(found: Outline, labels: list[str]) -> dict[str, Any]:
    curves = dict(zip(labels, found.curves, strict=True))
    return {"curves": curves, "marked": found.marked_steps, "marks": found.marks}


def _strength(asked: Question) -> float:
    return min(max(asked.integer("smoothing") or 0, 0), 100) / 100


def curves(run: Run, asked: Question) -> Response:
    """With `smoothing`, the first of them is there once more as `smooth`."""
    name, stats = asked.text("name"), [each for each in asked.text("stats").split(",") if each]

    def ask(scope: Scope) -> Response:
        found = outline(run.reader, name, stats, scope, asked.buckets())
        fields = _curve_fields(found, stats or ["value"])
        if strength := _strength(asked):
            stat = next(iter(stats), None)
            where: dict[str, Any] = {"mode": scope.mode, "rank": scope.rank}
            steps, values = run.reader.series(name, stat, scope.start, scope.stop, **where)
            if values.ndim == 1:
                fields["smooth"] = headlines.smoothed(steps, values, strength, asked.buckets())
        return answer(fields)

    return _whole_or_lowest(asked.scope(), ask)


def gradient_norm(run: Run, asked: Question) -> Response:
    scope = asked.scope()
    scope = replace(scope, rank=None) if scope.rank == "all" else scope
    found, width = headlines.gradient_norm(run.viewer, scope, asked.buckets())
    fields = _curve_fields(found, ["value"]) | {"width": width}
    if strength := _strength(asked):
        fields["smooth"] = headlines.smoothed(*found.curves[0], strength, asked.buckets())
    return answer(fields)


def layers(run: Run, asked: Question) -> Response:
    name, stat, step = asked.text("name"), asked.text("stat"), asked.integer("step")
    at, values = _whole_or_lowest(
        asked.scope(), lambda scope: profiles.across_layers(run.reader, name, stat, scope, step)
    )
    return answer({"step": at, "layers": list(values), "values": np.array([*values.values()])})


def ranks(run: Run, asked: Question) -> Response:
    name, stat = asked.text("name"), asked.text("stat") or None
    return answer(asdict(profiles.across_ranks(run.reader, name, stat, asked.scope(), 256)))


def vector(run: Run, asked: Question) -> Response:
    name, stat = asked.text("name"), asked.text("stat") or None
    grid = _whole_or_lowest(
        asked.scope(), lambda scope: profiles.across_indices(run.reader, name, stat, scope, 256)
    )
    return answer(asdict(grid))


def histograms(run: Run, asked: Question) -> Response:
    history = histogram_history(run.reader, asked.text("name"), asked.scope())
    return answer({**asdict(history), "ticks": history.ticks()})


def tensor(run: Run, asked: Question) -> Response:
    """At the stored step nearest to `step`, or else the latest."""
    return _whole_or_lowest(asked.scope(), lambda scope: _slice(run.reader, asked, scope))


def _slice(reader: Reader, asked: Question, scope: Scope) -> Response:
    name, wanted = asked.text("name"), asked.integer("step")
    steps = history_steps(reader, name, "tensor", mode=scope.mode, rank=scope.rank)
    place = len(steps) - 1
    if wanted is not None and steps:
        place = min(bisect.bisect_left(steps, wanted), place)
        place -= place > 0 and wanted - steps[place - 1] < abs(steps[place] - wanted)
    call = asked.integer("call")
    record = None
    for choice in dict.fromkeys([call, None]) if steps else ():
        if record := reader.load(name, steps[place], mode=scope.mode, rank=scope.rank, call=choice):
            break
    if record is None:
        raise BadValueError(f"{name!r} has no stored tensor. Record it with a TensorListener.")

    keys = "step", "call", "rank", "dtype", "shape", "lossy"
    fields = {key: getattr(record, key) for key in keys}
    fields["previous"] = steps[place - 1] if place > 0 else None
    fields["next"] = steps[place + 1] if place + 1 < len(steps) else None
    if math.prod(record.shape):
        where = (asked.integers(key) for key in ("axes", "index", "window"))
        fields["slice"] = asdict(slice_of(record.numpy(), *where))
    return answer(fields)


def explanation(run: Run, asked: Question) -> Response:
    report = diagnose(run.reader, step=asked.integer("step"), mode=asked.scope().mode)
    return answer({"text": str(report)})


def routes(runs: Runs) -> list[Route]:
    def comparison(run: Run, asked: Question) -> Response:
        """Each name's error at the step that is asked for, or else at the suspect's or the last."""
        scope, step = asked.scope(), asked.integer("step")
        start, stop = (scope.start, scope.stop) if step is None else (step, step + 1)
        other = runs.find(asked.text("other")).reader
        report = diff(run.reader, other, mode=scope.mode, start=start, stop=stop)
        last = max((each.step for each in report.errors), default=None)
        at = report.suspect.step if report.suspect else last
        errors = [each for each in report.errors if each.step == at]
        sizes = np.array([float(each.relative) for each in errors])
        fields = {"step": at, "names": [each.name for each in errors], "errors": sizes}
        return answer({**fields, "suspect": report.suspect, "text": str(report)})

    def route(name: str, serve: Callable[[Question], Response]) -> Route:
        return Route(f"/api/{name}", lambda request: serve(Question(request)), methods=["GET"])

    def of_a_run(serve: Callable[[Run, Question], Response]) -> Route:
        return route(serve.__name__, lambda asked: serve(runs.find(asked.text("run")), asked))

    served = [names, matches, overview, curves, gradient_norm, layers, ranks, vector, histograms]
    return [
        route("runs", lambda asked: answer(runs.describe(asked.text("run")))),
        *map(of_a_run, [*served, tensor, explanation, comparison]),
    ]
