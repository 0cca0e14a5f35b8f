"""The curves of many names at once."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext
from tensortap._errors import BadValueError
from tensortap._reading.arguments import as_text
from tensortap._reading.reader import Reader
from tensortap._reading.scope import Scope

Curve: TypeAlias = tuple[NDArray[np.int64], NDArray[np.float64]]


def as_stats(stat: str | Sequence[str] | None) -> list[str]:
    """An empty text stands for numbers."""
    stats = [stat] if stat is None or isinstance(stat, str) else list(stat)
    if not stats:
        raise BadValueError("stat is empty. Name a statistic, or give None for logged numbers.")
    return ["" if each is None else as_text("stat", each) for each in stats]


def read_curves(
    reader: Reader, pattern: str, stat: str | Sequence[str] | None, scope: Scope
) -> dict[str, list[Curve]]:
    """`series` for each statistic, of the sorted names that have any. One pass over the run."""
    found = _reader_ext.read_curves(
        reader._native, as_text("pattern", pattern), as_stats(stat), scope.query()
    )
    return dict(found)


def curve_names(
    reader: Reader, pattern: str, stat: str | Sequence[str] | None, scope: Scope
) -> dict[str, bool]:
    """The sorted names that have one of the statistics, and whether each begins as a vector."""
    stats = as_stats(stat)

    def is_vector(name: str, step: int) -> bool:
        stop = step + 1 if step < 2**63 - 1 else None
        return any(
            reader.series(name, each, step, stop, mode=scope.mode, rank=scope.rank)[1].ndim > 1
            for each in stats
        )

    found = _reader_ext.curve_names(
        reader._native, as_text("pattern", pattern), stats, scope.query()
    )
    return {name: may_be and is_vector(name, step) for name, may_be, step in sorted(found)}
