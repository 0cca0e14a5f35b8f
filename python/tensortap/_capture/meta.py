"""A run's `meta`, as the JSON that is stored."""

import argparse
import dataclasses
import enum
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tensortap._capture.arguments import wrong_type
from tensortap._errors import BadValueError

_DEEPEST = 50


def _plain(value: Any, place: str, depth: int) -> object:
    if depth > _DEEPEST:
        raise BadValueError(f"meta is nested more than {_DEEPEST} levels deep, or holds itself.")
    if isinstance(value, enum.Enum):
        value = value.value
    elif isinstance(value, argparse.Namespace):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()

    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        # JSON has no infinity, and its readers round a larger integer.
        exact = math.isfinite(value) if isinstance(value, float) else -(2**63) <= value < 2**64
        return value if exact else str(value)
    if isinstance(value, Mapping):
        return {_text(k): _plain(v, f"{place}[{k!r}]", depth + 1) for k, v in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
    if str(value) == object.__repr__(value):
        raise wrong_type(place, "a number, text, list or mapping", value)
    return _text(value)


def _text(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode()


def as_meta(meta: object) -> str:
    """What JSON lacks is stored as its text: a path, a dtype, a device, an infinity."""
    plain = {} if meta is None else _plain(meta, "meta", 0)
    if not isinstance(plain, dict):
        raise wrong_type("meta", "a mapping", meta)
    return json.dumps(plain)
