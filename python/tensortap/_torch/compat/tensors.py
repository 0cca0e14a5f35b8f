"""Tensor subclasses and wrappers, and the modes that see their operators."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from tensortap._torch.compat.lookup import required

without_functorch = required("_C._DisableFuncTorch")
_GUARDS = [
    required("_C._DisableTorchDispatch"),
    required("_C.DisableTorchFunction"),
    without_functorch,
    torch.no_grad,
]
_functorch = required("_C._functorch")


class unobserved:
    """Hides Torch ops from autograd, functorch and every mode. Selective checkpointing counts
    the ops that it sees, and would hand the wrong results to backward."""

    def __enter__(self) -> None:
        self._guards = [guard() for guard in _GUARDS]
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *exception: object) -> None:
        while self._guards:
            self._guards.pop().__exit__(None, None, None)


without_autocast: Callable[[], AbstractContextManager[object]] = required("_C._DisableAutocast")


def without_modes() -> AbstractContextManager[object]:
    """Hides Torch ops from dispatch modes, while tensor subclasses go on working."""
    manager: AbstractContextManager[object] = required(
        "utils._python_dispatch._disable_current_modes"
    )()
    return manager


def unwrap_tensor(
    tensor: Tensor, hidden: Callable[[], AbstractContextManager[object]] = unobserved
) -> Tensor:
    """What is inside functorch's wrappers, with vmap's dimensions first, or a DTensor's shard."""
    if _functorch.is_batchedtensor(tensor) or _functorch.is_gradtrackingtensor(tensor):
        inner = _functorch.get_unwrapped(tensor)
        values = unwrap_tensor(inner, hidden)
        if not _functorch.is_batchedtensor(tensor):
            return values
        with hidden():
            outer_batches = values.dim() - inner.dim()
            return values.movedim(outer_batches + _functorch.maybe_get_bdim(tensor), outer_batches)
    if isinstance(shard := getattr(tensor, "_local_tensor", None), Tensor):
        return unwrap_tensor(shard, hidden)
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        with without_modes():
            return unwrap_tensor(tensor.trigger_wait(), hidden)  # type: ignore[attr-defined]
    return tensor


def overrides_dispatch(tensor: Tensor) -> bool:
    """Whether a subclass, and not the tensor's memory, decides what its values are."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_fake(tensor: Tensor) -> bool:
    """Whether it only claims to be on its device."""
    return hasattr(tensor, "fake_mode")


def is_zero_tensor(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


#: Sees each operator below autograd, in backward too.
DispatchMode: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode


def changes_arguments(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


def sparse_values(tensor: Tensor) -> Tensor:
    """A COO tensor's own, even if it is not coalesced."""
    return tensor._values()
