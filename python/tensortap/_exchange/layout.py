"""What .npz, HDF5 and safetensors exports hold, for both directions.

docs/internals/export-formats.md describes it.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._reading import Record
from tensortap._reading.dtypes import numpy_dtype

METADATA = "__metadata__"
FORMAT = "tensortap"
VERSION = 1
NPZ_FILE = re.compile(r"[^.]+\.rank(?P<rank>\d+)\.(?P<number>\d{6,})\.npz")

COUNTS = ("count", "nan", "posinf", "neginf", "zero")
STATISTICS = (*COUNTS, "min", "max", "absmax", "mean", "std", "rms", "l2")

# `type` is a place in the metadata's list of dtypes, shapes and attributes.
_IDENTITY = [
    ("step", "<i8"),
    ("call", "<u4"),
    ("type", "<u4"),
    ("seq", "<u8"),
    ("ns_since_epoch", "<i8"),
    ("attempt", "<u4"),
]
TENSOR_ROW = np.dtype([*_IDENTITY, ("lossy", "?")])
STATS_ROW = np.dtype(_IDENTITY + [(s, "<u8" if s in COUNTS else "<f8") for s in STATISTICS])
PAYLOAD_ROW = np.dtype([*_IDENTITY, ("size", "<u8")])
"""For any other kind. `size` is how many bytes of the array `payloads` are this record's."""
HISTOGRAM_ROW = np.dtype([*_IDENTITY[:2], ("low", "<f8"), ("high", "<f8"), ("count", "<u8")])


@dataclass(frozen=True)
class Keys:
    """Where a file has the arrays of one name and kind."""

    stem: str
    nested: bool = False
    """Whether the format has groups, of which `stem` is one."""

    @property
    def values(self) -> str:
        return f"{self.stem}/values" if self.nested else self.stem

    def beside(self, what: str) -> str:
        return f"{self.stem}{'/' if self.nested else '@'}{what}"

    def row(self, number: int) -> str:
        """One record's values, where the records cannot be stacked."""
        return self.beside(f"values/{number}" if self.nested else str(number))


def flat_stem(key: str, kind: str) -> str:
    """For the formats without groups. `key` is the name, with any `@` escaped."""
    return key if kind == "tensor" else f"{key}@{kind}"


def plain_dtype(dtype: str) -> np.dtype[Any]:
    """A type that NumPy reads by itself, and that holds each value of `dtype` exactly."""
    if dtype == "complex32":
        return np.dtype(np.complex64)
    return np.dtype(np.float32) if dtype.startswith(("bfloat16", "float8_")) else numpy_dtype(dtype)


def widen(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """`values`, flat and as `plain_dtype(dtype)`."""
    flat = values.reshape(-1)
    if dtype == "complex32":
        return flat.view(np.float16).astype(np.float32).view(np.complex64)
    if dtype == "bfloat16":  # by its bits, which keeps a NaN's payload
        return (flat.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return flat.astype(plain_dtype(dtype), copy=False)


def plain_values(record: Record) -> NDArray[Any]:
    return widen(record.numpy(), record.dtype).reshape(record.shape)


def histogram_rows(record: Record) -> NDArray[Any]:
    histogram = record.histogram
    assert histogram is not None
    bins = [
        *zip(histogram.edges[:-1], histogram.edges[1:], histogram.counts, strict=True),
        (-math.inf, -math.inf, histogram.neginf),
        (math.inf, math.inf, histogram.posinf),
        (math.nan, math.nan, histogram.nan),
    ]
    rows = [(record.step, record.call, low, high, count) for low, high, count in bins if count]
    return np.array(rows, HISTOGRAM_ROW)


def narrow(flat: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Undoes `widen`."""
    if dtype == "complex32":
        return flat.view(np.float32).astype(np.float16)
    if dtype == "bfloat16":
        return (flat.view(np.uint32) >> 16).astype(np.uint16)
    return flat.astype(numpy_dtype(dtype), copy=False)


def is_real(dtype: str) -> bool:
    """Whether each element is one real number."""
    return not dtype.startswith(("complex", "float4_"))
