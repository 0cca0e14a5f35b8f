"""Scalars and statistics as the rows of one table, for Parquet and CSV."""

import math
from collections.abc import Callable, Iterator
from dataclasses import fields
from operator import attrgetter

from tensortap._exchange.exporting.selection import Selection
from tensortap._reading import Record, Stats
from tensortap._terminal import Progress

STATISTICS = tuple(field.name for field in fields(Stats))
_OF_RECORD = ("rank", "step", "call", "attempt", "kind", "ns_since_epoch", "dtype", "lossy")
COLUMNS = ("name", "mode", *_OF_RECORD, "shape", "value", *STATISTICS)


def number_of(record: Record) -> float | None:
    """The value of a tensor that is one real number."""
    if record.kind != "tensor" or math.prod(record.shape) != 1:
        return None
    if record.dtype.startswith(("complex", "float4_")):
        return None
    return float(record.numpy().item())


def rows(selection: Selection, as_cell: Callable[[str], str]) -> Iterator[tuple[object, ...]]:
    """A row of COLUMNS for each record, with None where it has no such value."""
    of_record, of_stats = attrgetter(*_OF_RECORD), attrgetter(*STATISTICS)
    no_stats = (None,) * len(STATISTICS)
    with Progress("exporting", selection.total) as progress:
        for part in selection.parts:
            for name, kind in part.curves:
                texts = as_cell(name), as_cell(part.mode)
                for record in selection.curve(part, name, kind, progress):
                    value, stats = number_of(record), record.stats
                    if value is None and stats is None:
                        stats = selection.summary(selection.reader.stats, record, record.call)
                    statistics = no_stats if stats is None else of_stats(stats)
                    yield *texts, *of_record(record), list(record.shape), value, *statistics
