"""One stored record, and its bytes as an array or a tensor."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensortap._errors import Error
from tensortap._reading.dtypes import numpy_dtype
from tensortap._reading.statistics import Histogram, Stats
from tensortap._reading.summary import Summary

if TYPE_CHECKING:
    import torch

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Record:
    """One stored record, read whole and checked.

    `tensor` and `numpy()` share the memory that the record was read into. Changing it does not
    change the run.
    """

    name: str
    kind: str
    """`tensor`, or the reducer that made it: `stats`, `histogram`, `axis_stats` and so on."""
    step: int
    mode: str
    rank: int
    call: int
    attempt: int
    seq: int
    """Its place in that rank's and attempt's execution order."""
    ns_since_epoch: int
    dtype: str
    """PyTorch's name without `torch.`. Like `shape`, it is the tensor's, whatever the kind."""
    shape: tuple[int, ...]
    lossy: bool
    """Whether compression or a mask has changed the values."""
    stats: Stats | None = None
    """Set if `kind` is `stats`."""
    histogram: Histogram | None = None
    """Set if `kind` is `histogram`."""
    summary: Summary | None = None
    """Set for any other reducer."""
    mask: NDArray[np.bool_] | None = None
    """For a gradient stored under `selective_grad`: true where it has values. The rest are zero."""
    _attributes: str = ""  # a JSON object, as docs/internals/format.md describes
    _bytes: NDArray[np.uint8] | None = None  # as stored, for any kind but stats
    _sparse: tuple[int, NDArray[np.int64]] | None = None  # sparse dimensions, flat indices

    @property
    def utctime(self) -> datetime:
        """When it was recorded."""
        return _EPOCH + timedelta(microseconds=self.ns_since_epoch // 1000)

    @property
    def tensor(self) -> "torch.Tensor":
        """The values, with their dtype and bits. A sparse tensor comes back sparse."""
        try:
            import torch
        except ImportError as error:
            raise Error("`.tensor` needs PyTorch. Install it, or use `.numpy()`.") from error
        if self.summary and "value" in self.summary.statistics:
            return torch.from_numpy(self.numpy())
        data = self._data()
        dtype = getattr(torch, self.dtype, None)
        if dtype is None:
            raise Error(
                f"PyTorch {torch.__version__} has no {self.dtype}. Upgrade it, or use `.numpy()`."
            )
        if data.size:
            values = torch.from_numpy(data).view(dtype)
        else:  # PyTorch cannot view no bytes as a wider type
            values = torch.empty(0, dtype=dtype, device="cpu")
        if self._sparse is None:
            return values.reshape(self.shape)
        indices, values_shape = self._sparse_layout(self._sparse, values.numel())
        return torch.sparse_coo_tensor(
            torch.from_numpy(indices),
            values.reshape(values_shape),
            self.shape,
            device="cpu",
            is_coalesced=True,
            check_invariants=True,
        )

    def numpy(self) -> NDArray[Any]:
        """The values, through `ml_dtypes` for bfloat16 and fp8. A sparse tensor is made dense."""
        if self.summary and "value" in self.summary.statistics:
            return self.summary.statistics["value"]
        values = self._data().view(numpy_dtype(self.dtype))
        if self._sparse is None:
            return values.reshape(self.shape)
        indices, values_shape = self._sparse_layout(self._sparse, values.size)
        dense = np.zeros(self.shape, values.dtype)
        if values.size:
            dense[(*indices, ...)] = values.reshape(values_shape)
        return dense

    def __repr__(self) -> str:
        usual = {"mode": "train", "rank": 0, "call": 0, "attempt": 0, "lossy": False}
        unusual = "".join(
            f", {field}={getattr(self, field)!r}"
            for field, value in usual.items()
            if getattr(self, field) != value
        )
        kind = "sparse tensor" if self._sparse else self.kind
        return (
            f"Record({self.name!r}, step={self.step}, {kind} of {self.dtype}{list(self.shape)}"
            f"{unusual})"
        )

    def _data(self) -> NDArray[np.uint8]:
        if self.kind != "tensor" or self._bytes is None:
            member = self.kind if self.summary is None else "summary"
            raise Error(
                f"This record of {self.name!r} is of kind {self.kind!r} and holds no tensor. Use "
                f"`.{member}`, or record the name with a TensorListener."
            )
        return self._bytes

    def _sparse_layout(
        self, sparse: tuple[int, NDArray[np.int64]], elements: int
    ) -> tuple[NDArray[np.int64], tuple[int, ...]]:
        """The indices as [dimensions, entries], and the shape of the entries' values."""
        dimensions, indices = sparse
        entry = self.shape[dimensions:]
        entries = indices.size // dimensions if dimensions else elements // max(math.prod(entry), 1)
        return indices.reshape(dimensions, entries), (entries, *entry)


def make_record(fields: dict[str, Any]) -> Record:
    """The record that the extension describes with `fields`."""
    if "stats" in fields:
        fields["stats"] = Stats(**fields["stats"])
    if "histogram" in fields:
        fields["histogram"] = Histogram(**fields["histogram"])
    if "summary" in fields:
        fields["summary"] = Summary(**fields["summary"])
    if "mask" in fields:
        fields["mask"] = make_record(fields["mask"]).numpy()
    return Record(**fields)
