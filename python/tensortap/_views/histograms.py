"""A name's histograms over time, on one axis."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import BadValueError, Error
from tensortap._reading.reader import Reader, history_steps
from tensortap._reading.scope import Scope
from tensortap._reading.statistics import Histogram
from tensortap._views.overview import outline

_BINS = 72
_MOST_STORED = 96
_MOST_COMPUTED = 24  # each of these reads a whole tensor
_LARGEST = 1e300


@dataclass(frozen=True, slots=True, eq=False)
class HistogramHistory:
    """The axis is `asinh(value / scale)`: linear where most values are, and logarithmic beyond."""

    steps: list[int]
    available: int
    """How many steps have a histogram. `steps` are some of them."""
    scale: float
    edges: NDArray[np.float64]
    """Of the bins, evenly spaced on the axis."""
    shares: NDArray[np.float64]
    """By bin and step: its part of the step's finite values."""
    non_finite: list[int]

    def ticks(self) -> list[tuple[float, str]]:
        """Places on the axis, with their labels."""
        low, high = float(self.edges[0]), float(self.edges[-1])
        top = math.floor(math.log10(self.scale) + math.log10(math.sinh(max(-low, high))))
        powers = range(min(top, 300), math.floor(math.log10(self.scale)) - 2, -1)
        sizes = [factor * 10.0**power for factor in (1, 5, 2) for power in powers]
        chosen: dict[float, str] = {}
        for value in 0, *(sign * size for size in sizes for sign in (1, -1)):  # the roundest first
            place = math.asinh(value / self.scale)
            if low <= place <= high and all(abs(place - at) > (high - low) / 8 for at in chosen):
                chosen[place] = f"{value:g}"
        if len(chosen) >= 3:
            return sorted(chosen.items())
        even = np.linspace(self.edges[0], self.edges[-1], 5)
        return [(float(place), f"{self.scale * math.sinh(place):.3g}") for place in even]


def _choose_steps(reader: Reader, name: str, scope: Scope) -> tuple[list[int], int]:
    """Evenly spread steps, and those at which stored statistics peak or stop being finite."""
    start, stop, mode, rank = scope.start, scope.stop, scope.mode, scope.rank
    steps = history_steps(reader, name, "histogram", start, stop, mode=mode, rank=rank)
    most = _MOST_STORED if steps else _MOST_COMPUTED
    steps = steps or history_steps(reader, name, "tensor", start, stop, mode=mode, rank=rank)
    if len(steps) <= most:
        return steps, len(steps)
    chosen = {steps[round(place)] for place in np.linspace(0, len(steps) - 1, most).tolist()}
    if history_steps(reader, name, "stats", steps[0], steps[0] + 1, mode=mode, rank=rank):
        [(at, peaks)], marked, _ = outline(reader, name, ["absmax"], scope, most)
        highest = at[np.argsort(-peaks)[:4]].tolist()
        chosen |= set(steps).intersection(highest + marked[:4])
    return sorted(chosen), len(steps)


def _typical_size(histograms: list[Histogram]) -> float:
    for part in 0.25, 0.01, 0:
        sizes = [np.abs(each.quantile([part, 1 - part])).max() for each in histograms]
        if sizes and (size := float(np.median(sizes))) > 1 / _LARGEST:
            return min(size, _LARGEST)
    return 1.0


def _complete(reader: Reader, name: str, steps: list[int], scope: Scope) -> list[int]:
    """Without the last steps, whose shards some rank has not stored. Keeps the first."""
    while len(steps) > 1:
        with suppress(Error):
            reader.histogram(name, steps[-1], mode=scope.mode, rank=scope.rank)
            break
        steps = steps[:-1]
    return steps


def histogram_history(reader: Reader, name: str, scope: Scope) -> HistogramHistory:
    """From stored histograms, or else from stored tensors."""
    steps, available = _choose_steps(reader, name, scope)
    if scope.rank == "all" and len(steps) > 1 and reader.status().state != "finished":
        steps = _complete(reader, name, steps, scope)
    found = {
        step: histogram
        for step in steps
        if (histogram := reader.histogram(name, step, mode=scope.mode, rank=scope.rank))
    }
    if not found:
        raise BadValueError(
            f"{name!r} has no histograms or tensors in those steps. "
            "Record it with a HistogramListener or a TensorListener."
        )
    filled = {step: each for step, each in found.items() if each.counts.size}
    scale = _typical_size(list(filled.values()))
    with np.errstate(over="ignore"):
        axes = {
            step: np.arcsinh(np.clip(each.edges / scale, -_LARGEST, _LARGEST))
            for step, each in filled.items()
        }
    low = min((axis[0] for axis in axes.values()), default=0)
    high = max((axis[-1] for axis in axes.values()), default=0)
    margin = max((high - low) / _BINS, 0.01)
    edges = np.linspace(low - margin, high + margin, _BINS + 1)
    shares = np.zeros((_BINS, len(found)))
    for column, (step, each) in enumerate(found.items()):
        if step in axes:
            below = np.concatenate([[0], np.cumsum(each.counts)]) / each.counts.sum()
            shares[:, column] = np.diff(np.interp(edges, axes[step], below))
    non_finite = [each.nan + each.posinf + each.neginf for each in found.values()]
    return HistogramHistory(list(found), available, scale, edges, shares, non_finite)
