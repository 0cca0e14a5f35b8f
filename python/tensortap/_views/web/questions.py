"""Reads a request's parameters, and writes the answer."""

import json
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from tensortap._errors import BadValueError
from tensortap._reading.arguments import Rank
from tensortap._reading.scope import Scope

_MOST_BUCKETS = 1024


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


class Question:
    def __init__(self, request: Request) -> None:
        self._given = request.query_params

    def text(self, key: str) -> str:
        return self._given.get(key, "")

    def integers(self, key: str) -> list[int]:
        text = self.text(key)
        try:
            return [int(part) for part in text.split(",")] if text else []
        except ValueError:
            raise BadValueError(f"{key} is {text!r}, but takes whole numbers.") from None

    def integer(self, key: str) -> int | None:
        return next(iter(self.integers(key)), None)

    def scope(self) -> Scope:
        rank: Rank = "all" if self.text("rank") == "all" else self.integer("rank")
        return Scope(self.integer("start"), self.integer("stop"), self.text("mode") or None, rank)

    def buckets(self) -> int:
        return min(max(self.integer("buckets") or 512, 2), _MOST_BUCKETS)
