"""Summaries of a tensor's values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext


def _non_finite(summary: "Stats | Histogram") -> str:
    counts = {"nan": summary.nan, "posinf": summary.posinf, "neginf": summary.neginf}
    return "".join(f", {name}={count}" for name, count in counts.items() if count)


@dataclass(frozen=True, slots=True, repr=False)
class Stats:
    """Counts of all values, and from `min` on, statistics of the finite ones.

    Without a finite value `l2` is 0 and the others are NaN. `std` is the population's. A complex
    value counts as its magnitude.
    """

    count: int
    nan: int
    posinf: int
    neginf: int
    zero: int
    min: float
    max: float
    absmax: float
    mean: float
    std: float
    rms: float
    l2: float

    def __repr__(self) -> str:
        return (
            f"Stats(count={self.count}{_non_finite(self)}, min={self.min:.4g}, "
            f"max={self.max:.4g}, mean={self.mean:.4g}, std={self.std:.4g})"
        )


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Histogram:
    """Counts of the finite values in signed logarithmic bins, and of the others.

    `counts[i]` values lie between `edges[i]` and `edges[i + 1]`. Without a finite value both
    arrays are empty.
    """

    edges: NDArray[np.float64]
    counts: NDArray[np.int64]
    nan: int
    posinf: int
    neginf: int

    @overload
    def quantile(self, q: float) -> float: ...
    @overload
    def quantile(self, q: Sequence[float] | NDArray[np.float64]) -> NDArray[np.float64]: ...
    def quantile(
        self, q: float | Sequence[float] | NDArray[np.float64]
    ) -> float | NDArray[np.float64]:
        """The quantiles `q`, from 0 to 1, of the finite values, each to within its bin."""
        edges, counts = self.edges.tolist(), self.counts.tolist()
        wanted = np.asarray(q, dtype=np.float64)
        found = [_reader_ext.quantile(edges, counts, float(each)) for each in wanted.flat]
        return np.reshape(found, wanted.shape) if wanted.ndim else found[0]

    def __repr__(self) -> str:
        span = f" from {self.edges[0]:.4g} to {self.edges[-1]:.4g}" if self.edges.size else ""
        return (
            f"Histogram({self.counts.sum()} values in {self.counts.size} bins{span}"
            f"{_non_finite(self)})"
        )
