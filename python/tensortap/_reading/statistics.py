"""Summaries of a tensor's values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tensortap import _reader_ext


def _non_finite(summary: "Stats | Histogram") -> str:
    counts = {"nan": summary.nan, "posinf": summary.posinf, "neginf": summary.neginf}
    return "".join(f", {name}={count}" for name, count in counts.items() if count)


@dataclass(frozen=True, repr=False)
class Stats:
    """Counts of all values, and from `min` on, statistics of the finite ones.

    Without a finite value `l2` is 0 and the others are NaN. `std` is the population's. A complex
    value counts as its magnitude. Along an axis, each member is an array.

    The other reducers' statistics are members too, such as `absmean`, `absmin` and `kurtosis`.
    They are `None` unless they were stored, or the whole tensor was.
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

    def __getattr__(self, name: str) -> Any:
        if name not in _REDUCER_OF:
            raise AttributeError(f"there is no statistic {name!r}")
        # They are worked out when first asked for, since that may read a large tensor.
        reduce = vars(self).get("_reduce")
        summary = reduce(_REDUCER_OF[name]) if reduce else None
        vars(self).update(_members(summary) if summary else {name: None})
        return vars(self)[name]

    def __repr__(self) -> str:
        if shape := np.shape(self.count):
            return f"Stats(each member an array of shape {shape})"
        return (
            f"Stats(count={self.count}{_non_finite(self)}, min={self.min:.4g}, "
            f"max={self.max:.4g}, mean={self.mean:.4g}, std={self.std:.4g})"
        )


_FIELDS = {field.name: field.type for field in fields(Stats)}
_REDUCER_OF = {
    statistic: reducer
    for reducer, statistics in _reader_ext.reducer_statistics().items()
    for statistic in statistics
    if statistic not in _FIELDS
}


def _members(summary: dict[str, Any]) -> dict[str, Any]:
    return {
        name: values if values.ndim else values.item()
        for name, values in summary["statistics"].items()
        if name in _REDUCER_OF
    }


def make_stats(
    whole: dict[str, Any] | None,
    summaries: Sequence[dict[str, Any]],
    reduce: Callable[[str], dict[str, Any] | None],
) -> Stats | None:
    """From what the extension says of a step. `reduce(reducer)` gives a summary of its tensors."""
    along_axes = [each["statistics"] for each in summaries if each["kind"] == "axis_stats"]
    if whole is None and along_axes:
        whole = {name: along_axes[0][name].astype(kind) for name, kind in _FIELDS.items()}
    if whole is None:
        return None
    stats = Stats(**whole)
    vars(stats)["_reduce"] = reduce
    for summary in summaries:
        vars(stats).update(_members(summary))
    return stats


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

    def underflow(self, dtype: object, scale: float = 1.0) -> float:
        """The share of all values that are not zero and, times `scale`, would round to zero in
        `dtype`, which is PyTorch's, NumPy's or a name."""
        return self._out_of_range(dtype, scale)[0]

    def overflow(self, dtype: object, scale: float = 1.0) -> float:
        """The share of all values that, times `scale`, would exceed the range of `dtype`.
        Infinities are among them."""
        return self._out_of_range(dtype, scale)[1]

    def _out_of_range(self, dtype: object, scale: float) -> tuple[float, float]:
        name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        edges, counts, infinite = (
            self.edges.tolist(),
            self.counts.tolist(),
            self.posinf + self.neginf,
        )
        return _reader_ext.out_of_range(edges, counts, self.nan, infinite, name, float(scale))

    def __repr__(self) -> str:
        span = f" from {self.edges[0]:.4g} to {self.edges[-1]:.4g}" if self.edges.size else ""
        return (
            f"Histogram({self.counts.sum()} values in {self.counts.size} bins{span}"
            f"{_non_finite(self)})"
        )
