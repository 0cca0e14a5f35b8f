"""The entries of an exported .npz file, for both directions. docs/files.md describes them."""

import math
import re
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.escaping import escape
from tensortap._reading import Record
from tensortap._reading.dtypes import numpy_dtype

METADATA = "__metadata__"
FORMAT = "tensortap"
VERSION = 1
FILE_NAME = re.compile(r"[^.]+\.rank(?P<rank>\d+)\.(?P<number>\d{6,})\.npz")

# `type` is a place in the metadata's list of dtypes and shapes.
_IDENTITY = [
    ("step", "<i8"),
    ("call", "<u4"),
    ("type", "<u4"),
    ("seq", "<u8"),
    ("ns_since_epoch", "<i8"),
]
STATISTICS = [(field, "<u8") for field in ("count", "nan", "posinf", "neginf", "zero")] + [
    (field, "<f8") for field in ("min", "max", "absmax", "mean", "std", "rms", "l2")
]
RECORD_ROW = np.dtype(_IDENTITY)
STATS_ROW = np.dtype(_IDENTITY + STATISTICS)
HISTOGRAM_ROW = np.dtype([*_IDENTITY[:2], ("low", "<f8"), ("high", "<f8"), ("count", "<u8")])

# What would make a key ambiguous, or let `unzip` write outside its folder.
_UNSAFE = re.compile(
    r"""[%@\\]
      | ^/ | /\Z | /(?=/)             # an empty part of a path
      | (?<![^/])\.(?=\.?(?:/|\Z))    # a part that is . or ..
      | (?<=^[A-Za-z]):               # a drive
      | \.(?=npy\Z)                   # np.load takes it for the entry's own suffix
    """,
    re.VERBOSE,
)


def key_of(name: str) -> str:
    """`name`, with %XX for the few characters that are unsafe where they stand."""
    return escape(name, _UNSAFE)


def name_of(key: str) -> str:
    return unquote(key, errors="surrogateescape")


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
