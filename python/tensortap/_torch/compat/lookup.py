"""Finds a private name, which a version of PyTorch may lack."""

from functools import reduce
from typing import Any

import torch

from tensortap._errors import Error


def optional(path: str, root: object = torch) -> Any:
    return reduce(lambda owner, name: getattr(owner, name, None), path.split("."), root)


def required(path: str) -> Any:
    if (found := optional(path)) is None:
        raise Error(
            f"PyTorch {torch.__version__} has no torch.{path}, which capture needs. Use a "
            "version of PyTorch that tensortap's README names, or a newer tensortap."
        )
    return found
