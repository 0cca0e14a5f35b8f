"""What to export, and where to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensortap import _reader_ext
from tensortap._exchange.layout import STATISTICS

REDUCER_STATISTICS: dict[str, list[str]] = _reader_ext.reducer_statistics()
"""For each kind whose records have a `summary`."""
ALL_STATISTICS = tuple(dict.fromkeys(sum(REDUCER_STATISTICS.values(), list(STATISTICS))))


@dataclass(frozen=True)
class ExportOptions:
    """docs/files.md has their meanings, as options of `tensortap export`."""

    out: Path
    format: str | None = None
    names: Sequence[str] = ("*",)
    kind: str | None = None
    start: int | None = None
    stop: int | None = None
    mode: str | None = None
    rank: int | None = None
    attempt: int | None = None
    stats: Sequence[str] | None = None
    buffer_steps: int | None = None
    follow: bool = False
    wait: bool = False
    overwrite: bool = False
