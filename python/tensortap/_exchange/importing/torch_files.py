"""Reads what `torch.save` wrote, without running any code that the file names."""

import pickle
import re
import warnings
import zipfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.importing.npz_entries import check_zip
from tensortap._exchange.importing.source import Unreadable
from tensortap._reading.dtypes import numpy_dtype


def _numpy_allowed() -> AbstractContextManager[Any]:
    """Arrays and scalars of numbers, as NumPy 1 and 2 pickle them. Not arrays of objects."""
    import torch

    makers: list[Any] = [np.empty(0).__reduce__()[0], np.float32().__reduce__()[0]]
    named = [(f, f"numpy.{c}.multiarray.{f.__name__}") for f in makers for c in ("core", "_core")]
    dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdFD"}
    return torch.serialization.safe_globals([*named, *dtypes, np.ndarray, np.dtype])


def load_saved(path: Path, verify: bool = True) -> Any:
    import torch

    if torch.__version__ < "2.6":
        raise Unreadable(
            "before PyTorch 2.6, loading such a file can run its code. Upgrade PyTorch"
        )
    is_zip = zipfile.is_zipfile(path)
    if is_zip and verify:  # torch.load ignores the checksums that torch.save writes
        with zipfile.ZipFile(path) as archive:
            # They are all 0 where the writer had them turned off.
            if any(entry.CRC for entry in archive.infolist()):
                check_zip(archive)
    try:
        with warnings.catch_warnings(), _numpy_allowed():
            warnings.simplefilter("ignore")
            return torch.load(str(path), map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        if not (named := re.search(r"GLOBAL (\S+)", str(error))):
            raise
        raise Unreadable(
            f"it holds a Python object ({named[1][:100]}), and loading that could run code. "
            "Save the tensors alone"
        ) from error


def as_numpy(tensor: Any) -> tuple[NDArray[Any], str]:
    """The same bits, and the name of their dtype."""
    import torch

    tensor = tensor.detach().to_dense().resolve_conj().resolve_neg()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    dtype = str(tensor.dtype).removeprefix("torch.")
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), numpy_dtype(dtype)), dtype
    # Not a reshape, after which one element may keep any stride.
    flat = tensor.contiguous().as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy().view(numpy_dtype(dtype)).reshape(tensor.shape), dtype
