"""The NumPy type that holds each stored dtype's bits."""

from functools import cache
from typing import Any

import numpy as np

from tensortap._errors import Error

_WITHOUT_A_NUMPY_TYPE: dict[str, np.dtype[Any]] = {
    "complex32": np.dtype([("real", np.float16), ("imag", np.float16)]),
    "float4_e2m1fn_x2": np.dtype(np.uint8),  # two values in each byte
}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The type for PyTorch's dtype `name`, with the same size and bits."""
    if name in _WITHOUT_A_NUMPY_TYPE:
        return _WITHOUT_A_NUMPY_TYPE[name]
    if not name.startswith(("bfloat16", "float8_")):
        return np.dtype(name)
    try:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError) as error:
        raise Error(
            f"NumPy needs ml_dtypes for {name}. Run `pip install -U ml_dtypes`, or use `.tensor`."
        ) from error
    return dtype
