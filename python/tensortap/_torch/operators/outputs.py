"""Names the operators of one module, and takes `op/*`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch import Tensor

from tensortap._recorder_ext import Site
from tensortap._torch import compat, tensors
from tensortap._torch.parts import tensor_parts
from tensortap._torch.sites import Sites

#: These give memory that nothing has been written to.
_UNINITIALISED = ("empty", "new_empty", "resize")


@lru_cache(maxsize=4096)
def _operator_name(function_name: str) -> str | None:
    """`__getitem__` is `getitem`, and `mm.default` is `mm`. `__get__` only reads an attribute."""
    name = function_name.partition(".")[0]
    name = name.strip("_") if name.endswith("__") else name.lstrip("_")
    return None if name == "get" or name.startswith(_UNINITIALISED) else name


class OperatorOutputs:
    def __init__(self, sites: Sites, module: str) -> None:
        self._sites, self._module = sites, module
        #: By the function's name and the part's suffix.
        self._known: dict[tuple[str, str], Site] = {}

    def take(self, function: Callable[..., Any], result: object, discovering: bool) -> None:
        if compat.autograd.graph_task_id() != -1:  # recomputed by activation checkpointing
            return
        name = getattr(function, "__name__", "unnamed")
        for suffix, tensor in (
            (("", result),) if isinstance(result, Tensor) else tensor_parts(result)
        ):
            if (site := self._known.get((name, suffix)) or self._find(name, suffix)) is not None:
                if discovering:
                    tensors.announce(site, tensor)
                site.take(tensor, site.next_call(), False)

    def _find(self, function_name: str, suffix: str) -> Site | None:
        if (operator := _operator_name(function_name)) is None:
            return None
        site = self._sites.get(f"op/{self._module}:{operator}{suffix}")
        self._known[function_name, suffix] = site
        return site
