"""Checks of the Reader's arguments, whose errors name the argument and what it takes."""

import numbers
import operator
import os
import reprlib
from pathlib import Path
from typing import Literal, SupportsIndex, TypeAlias

from tensortap import _reader_ext
from tensortap._errors import BadValueError
from tensortap._index import index_text

Rank: TypeAlias = int | Literal["all"] | None

KINDS = _reader_ext.KINDS
"""`tensor` and the reducers, by the number that a run stores."""


def _wrong_type(argument: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{argument} must be {wanted}, not {type(value).__name__}")


def as_path(value: object) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise _wrong_type("path", "a str or a Path", value)
    path = os.fsdecode(value)
    if not path or "\0" in path:
        raise BadValueError(f"{path!r} is no path. Give the folder that a Recorder wrote to.")
    return Path(path)


def as_text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise _wrong_type(argument, "a str", value)
    return value


def _as_integer(argument: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise _wrong_type(argument, "an integer", value)
    number = operator.index(value)
    if not least <= number <= most:
        raise BadValueError(f"{argument} is {number}, but must be from {least} to {most}")
    return number


def as_step(argument: str, value: object) -> int:
    return _as_integer(argument, value, -(2**63), 2**63 - 1)


def as_count(argument: str, value: object, least: int = 0) -> int:
    return _as_integer(argument, value, least, 2**63 - 1)


def as_size(argument: str, value: object) -> int:
    """Bytes, as a number or as settings have them."""
    if not isinstance(value, str):
        return as_count(argument, value, 1)
    size = _reader_ext.parse_bytes(value)
    if size is None or not 1 <= size < 2**63:
        raise BadValueError(
            f"{argument} is {reprlib.repr(value)}, but must be a size, as in '1GiB'"
        )
    return int(size)


def as_timeout(value: object) -> float:
    if value is None:
        return float("inf")
    if not isinstance(value, numbers.Real):
        raise _wrong_type("timeout", "a number of seconds or None", value)
    if not float(value) >= 0:
        raise BadValueError(f"timeout is {value}, but must be at least 0, or None to wait on")
    return float(value)


def _as_rank(value: object) -> int:
    if not isinstance(value, str):
        return _as_integer("rank", value, 0, 2**31 - 1)
    if value != "all":
        raise BadValueError(f"rank is {reprlib.repr(value)}, but must be an integer or 'all'")
    return _reader_ext.ALL_RANKS


def as_query(
    mode: object,
    rank: object,
    call: object,
    attempt: object,
    *,
    kind: object = None,
    start: object = None,
    stop: object = None,
    index: object = None,
) -> _reader_ext.Query:
    if kind is not None and as_text("kind", kind) not in KINDS.values():
        known = ", ".join(map(repr, KINDS.values()))
        raise BadValueError(f"kind is {reprlib.repr(kind)}, but must be one of {known}")
    return _reader_ext.Query(
        None if mode is None else as_text("mode", mode),
        None if rank is None else _as_rank(rank),
        None if call is None else _as_integer("call", call, 0, 2**32 - 1),
        None if attempt is None else _as_integer("attempt", attempt, 0, 2**31 - 1),
        None if kind is None else as_text("kind", kind),
        None if start is None else as_step("start", start),
        None if stop is None else as_step("stop", stop),
        index_text(index),
    )
