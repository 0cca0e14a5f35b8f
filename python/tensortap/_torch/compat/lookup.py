"""Finds a private name, which a version of PyTorch may lack."""

from functools import reduce
from typing import Any

import torch

#: Each name that this PyTorch lacks, with what is lost by that.
missing: dict[str, str] = {}


def optional(path: str, root: object = torch) -> Any:
    return reduce(lambda owner, name: getattr(owner, name, None), path.split("."), root)


def or_else(path: str, fallback: object, lost: str) -> Any:
    """`lost` completes "so ..." in the warning that `attach` gives if `fallback` is needed."""
    if (found := optional(path)) is None:
        missing[path] = lost
        return fallback
    return found
