"""`diagnose` and `diff`."""

import json
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tensortap import _reader_ext
from tensortap._errors import BadValueError
from tensortap._extras import require
from tensortap._reading.arguments import KINDS, Rank, as_query, as_step, as_text
from tensortap._reading.reader import Reader

if TYPE_CHECKING:
    from pandas import DataFrame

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


class Comparison(Report):
    """What `diff` found."""

    def __init__(
        self, text: str, as_json: str, names: list[str], modes: list[str], columns: dict[str, Any]
    ) -> None:
        super().__init__(text, as_json)
        self._names, self._modes, self._columns = names, modes, columns

    def to_pandas(self) -> "DataFrame":
        """A row for each pair that was compared, with the fields of `errors`."""
        require("`to_pandas`", "notebook", "pandas")
        import pandas as pd

        def texts(column: str, by_code: list[str]) -> Any:
            return pd.Categorical.from_codes(self._columns[column], pd.Index(by_code, dtype=object))

        kinds = [KINDS.get(code, str(code)) for code in range(max(KINDS) + 1)]
        decoded = {
            "name": texts("name", self._names),
            "mode": texts("mode", self._modes),
            "estimated": self._columns["estimated"].astype(bool),
            "compared": texts("compared", kinds),
        }
        return pd.DataFrame(self._columns | decoded)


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
    step: int | None = None,
    *,
    mode: str | None = None,
    rank: Rank = None,
    attempt: int | None = None,
    start: int | None = None,
    stop: int | None = None,
) -> Report:
    """Explains `step`: what changed first, where that began and which samples are to blame.

    Without a step it takes the first non-finite value, or else the first spike or trigger. It looks
    at every mode, rank and attempt, and at the steps with `start <= step < stop`.
    """
    query = as_query(mode, rank, None, attempt, start=start, stop=stop)
    step = None if step is None else as_step("step", step)
    return Report(*_reader_ext.diagnose(_native(run), query, step))


def diff(
    a: _Run,
    b: _Run,
    patterns: str | Iterable[str] = "*",
    *,
    exclude: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
    match: Literal["name", "order"] = "name",
    rtol: float = 1e-5,
    atol: float = 1e-8,
    mode: str | None = None,
    rank: Rank = None,
    attempt: int | None = None,
    start: int | None = None,
    stop: int | None = None,
) -> Comparison:
    """Measures how far two runs are apart, and names the place where more than rounding enters.

    It compares tensors where both runs have them, else fingerprints, else statistics. Two values
    agree if `|a - b| <= atol + rtol * |b|`, or if both are NaN. `rename` applies to `b`'s names, as
    in `{"blocks.*": "h.*"}`, and `match="order"` pairs tensors by their order and shape.
    """
    if not isinstance(rename, Mapping | None):
        raise TypeError(f"rename must be a mapping of patterns, not {type(rename).__name__}")
    if as_text("match", match) not in ("name", "order"):
        raise BadValueError(f"match must be 'name' or 'order', not {match!r}")
    return Comparison(
        *_reader_ext.diff(
            _native(a),
            _native(b),
            _as_tolerance("rtol", rtol),
            _as_tolerance("atol", atol),
            _as_patterns("patterns", patterns),
            _as_patterns("exclude", exclude),
            {as_text("rename", old): as_text("rename", new) for old, new in (rename or {}).items()},
            match == "order",
            as_query(mode, rank, None, attempt, start=start, stop=stop),
        )
    )
