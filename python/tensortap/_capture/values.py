"""Turns what is logged into memory that the extension can read."""

import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

from tensortap._capture.arguments import as_bytes, wrong_type
from tensortap._errors import BadValueError

#: Stores a value under a name, or declines a form that it cannot read.
Log: TypeAlias = Callable[[bytes, object], bool]


def _as_array(value: object) -> Any:
    import numpy as np

    if isinstance(value, np.ma.MaskedArray):
        raise BadValueError("A masked array cannot be logged. Log its filled() values or its mask.")
    if isinstance(value, numbers.Integral) and not isinstance(value, bool | np.generic):
        if not -(2**63) <= int(value) < 2**64:
            raise BadValueError("An integer must fit in 64 bits to be logged. Log it as a float.")
        value = int(value)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool | np.generic):
        value = float(value)
    elif not isinstance(value, bool | complex | np.generic | np.ndarray):
        raise wrong_type("value", "a number, a NumPy array or a tensor", value)
    array = np.asarray(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    size = array.itemsize or 1
    if not array.flags.aligned or any(stride % size for stride in array.strides):
        array = array.copy()
    return array


def log_number(log: Log, name: str, value: object) -> None:
    """For a number or a NumPy array."""
    encoded = as_bytes(name)
    if type(value) in (int, float) and log(encoded, value):
        return
    array = _as_array(value)
    strides = [stride // (array.itemsize or 1) for stride in array.strides]
    if not log(encoded, (array.ctypes.data, array.dtype.name, array.shape, strides)):
        raise BadValueError(
            f"Values of type {array.dtype} cannot be logged. Convert them to a type of number "
            "that PyTorch has, such as float64."
        )
