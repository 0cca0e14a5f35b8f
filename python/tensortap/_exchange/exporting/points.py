"""What TensorBoard and Weights & Biases show of one name at one step."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.escaping import percent_codes
from tensortap._exchange.exporting.options import ALL_STATISTICS
from tensortap._exchange.exporting.selection import Selection, after
from tensortap._exchange.layout import STATISTICS, is_real
from tensortap._reading import Record

_USUAL = ("mean", "rms", "absmax")
_UNLESS_ZERO = ("nan", "posinf", "neginf")
_MOST_CURVES = 64  # for one vector: enough for heads and experts, and too few for channels
# A scalar keeps its name, unless that ends as another name's tags do, or as an escape of those.
_ENDING = f"(?:{'|'.join(ALL_STATISTICS)}|histogram)\\Z"
_AMBIGUOUS = re.compile(f"@(?={_ENDING})|%(?=(?:25)*40{_ENDING})")

Bins = tuple[NDArray[np.float64], NDArray[np.int64]]
"""Finite edges, and the counts between them."""


@dataclass
class Point:
    """Values by their tags."""

    step: int
    ns_since_epoch: int
    numbers: dict[str, float] = field(default_factory=dict)
    histograms: dict[str, Bins] = field(default_factory=dict)

    def add(self, tag: str, values: float | NDArray[Any]) -> None:
        """A number, a curve for each index of a short vector, or a long one's distribution."""
        if not isinstance(values, np.ndarray) or values.ndim == 0:
            self.numbers[tag] = float(values)
        elif values.size <= _MOST_CURVES:
            for index, value in np.ndenumerate(values):
                self.numbers[f"{tag}[{','.join(map(str, index))}]"] = float(value)
        elif (finite := values[np.isfinite(values)]).size:
            edges = np.linspace(finite.min(), finite.max(), _MOST_CURVES + 1)
            self.histograms[tag] = edges, np.histogram(finite, edges)[0]


def _has_curves(tensor: Record) -> bool:
    """Whether its elements are drawn as they are."""
    size = math.prod(tensor.shape)
    short_vector = len(tensor.shape) == 1 and 0 < size <= _MOST_CURVES
    return is_real(tensor.dtype) and (size == 1 or short_vector)


class Calls:
    """One name's records at one step. Where there are several, the Reader merges them."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._latest: dict[str, Record] = {}  # by kind
        self._repeated: set[str] = set()

    def add(self, record: Record) -> None:
        if record.kind in self._latest or record.call:
            self._repeated.add(record.kind)
        if record.kind == "tensor" and not _has_curves(record):  # a step may be huge
            record = replace(record, mask=None, _bytes=None, _sparse=None)
        self._latest[record.kind] = record

    def point(self, complete: bool = True) -> Point:
        """`complete` says that all of the step's records so far were added here."""
        if not complete or self._selection.skipped:
            self._repeated.update(self._latest)
        latest = max(self._latest.values(), key=lambda record: record.ns_since_epoch)
        point = Point(latest.step, latest.ns_since_epoch)
        tensor = self._latest.get("tensor")
        if tensor and _has_curves(tensor):
            self._add_elements(point, tensor)
            tensor = tensor if math.prod(tensor.shape) > 1 else None
        if record := self._latest.get("stats", tensor):
            self._add_stats(point, record)
        if record := self._latest.get("histogram", tensor):
            self._add_histogram(point, record)
        for record in self._latest.values():
            self._add_summary(point, record)
        return point

    def _add_elements(self, point: Point, tensor: Record) -> None:
        values = tensor.numpy() if "tensor" not in self._repeated else self._merged(tensor, None)
        if values is not None:
            tag = _AMBIGUOUS.sub(lambda found: percent_codes(found[0]), tensor.name)
            point.add(tag, values.reshape(()) if values.size == 1 else values)

    def _add_stats(self, point: Point, record: Record) -> None:
        stats = None if record.kind in self._repeated else record.stats
        if stats := stats or self._selection.ask(self._selection.reader.stats, record, record.step):
            for name in filter(self._wants, STATISTICS):
                self._add_statistic(point, record, name, getattr(stats, name))

    def _add_histogram(self, point: Point, record: Record) -> None:
        histogram = None if record.kind in self._repeated else record.histogram
        reader = self._selection.reader
        histogram = histogram or self._selection.ask(reader.histogram, record, record.step)
        if histogram and histogram.counts.size:
            bins = np.nan_to_num(histogram.edges), histogram.counts
            point.histograms[f"{record.name}@histogram"] = bins

    def _add_summary(self, point: Point, record: Record) -> None:
        for name, own in record.summary.statistics.items() if record.summary else ():
            if self._wants(name):
                values = self._merged(record, name) if record.kind in self._repeated else own
                if values is not None:
                    self._add_statistic(point, record, name, values)

    def _wants(self, statistic: str) -> bool:
        if chosen := self._selection.options.stats:
            return statistic in chosen
        return statistic in _USUAL or statistic in _UNLESS_ZERO or statistic not in STATISTICS

    def _add_statistic(
        self, point: Point, record: Record, name: str, values: float | NDArray[Any]
    ) -> None:
        always = name not in _UNLESS_ZERO or self._selection.options.stats
        if always or (values.any() if isinstance(values, np.ndarray) else values):
            point.add(f"{record.name}@{name}", values)

    def _merged(self, record: Record, statistic: str | None) -> NDArray[Any] | None:
        series, step = self._selection.reader.series, record.step
        curve = self._selection.ask(series, record, statistic, step, after(step))
        return np.asarray(curve[1][0]) if curve and len(curve[1]) else None
