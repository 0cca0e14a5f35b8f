"""`diagnose` and `diff`."""

import json
import numbers
import os
from collections.abc import Iterable
from typing import Any, TypeAlias

from tensortap import _reader_ext
from tensortap._reading.arguments import Rank, as_query, as_text
from tensortap._reading.reader import Reader

_Run: TypeAlias = str | os.PathLike[str] | Reader


class _Fields(dict[str, Any]):
    """A JSON object, whose keys are attributes too."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"there is no field {key!r}, only {', '.join(self)}") from None


class Report(_Fields):
    """What a command prints: `str()` gives its text, and keys or attributes its `--json` fields."""

    def __init__(self, text: str, as_json: str) -> None:
        super().__init__(json.loads(as_json, object_hook=_Fields))
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _native(run: _Run) -> _reader_ext.Reader:
    return (run if isinstance(run, Reader) else Reader(run))._native


def _as_patterns(argument: str, value: object) -> list[str]:
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items: Any = value if several else [value]
    return [as_text(argument, item) for item in items]


def _as_tolerance(argument: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} must be a number, not {type(value).__name__}")
    return float(value)


def diagnose(
    run: _Run,
    *,
    mode: str | None = None,
    rank: Rank = None,
    attempt: int | None = None,
    start: int | None = None,
    stop: int | None = None,
) -> Report:
    """Names a run's first non-finite tensor, with its cause, what fed it and what had been growing.

    It looks at every mode, rank and attempt, and at the steps with `start <= step < stop`.
    """
    query = as_query(mode, rank, None, attempt, start=start, stop=stop)
    return Report(*_reader_ext.diagnose(_native(run), query))


def diff(
    a: _Run,
    b: _Run,
    patterns: str | Iterable[str] = "*",
    *,
    exclude: str | Iterable[str] = (),
    rtol: float = 1e-5,
    atol: float = 1e-8,
    mode: str | None = None,
    rank: Rank = None,
    attempt: int | None = None,
    start: int | None = None,
    stop: int | None = None,
) -> Report:
    """Finds the first difference between two runs, in the order of execution.

    It compares tensors where both runs have them, and statistics otherwise. Two values agree if
    `|a - b| <= atol + rtol * |b|`, or if both are NaN.
    """
    return Report(
        *_reader_ext.diff(
            _native(a),
            _native(b),
            _as_tolerance("rtol", rtol),
            _as_tolerance("atol", atol),
            _as_patterns("patterns", patterns),
            _as_patterns("exclude", exclude),
            as_query(mode, rank, None, attempt, start=start, stop=stop),
        )
    )
