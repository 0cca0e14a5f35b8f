"""Tensor subclasses and wrappers, and the modes that see their operators."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from tensortap._torch.compat.lookup import or_else

_SEEN = "the few ops that capture runs are seen by dispatch modes, functorch or autocast"

without_functorch = or_else("_C._DisableFuncTorch", nullcontext, _SEEN)
_GUARDS = [
    or_else("_C._DisableTorchDispatch", nullcontext, _SEEN),
    or_else("_C.DisableTorchFunction", nullcontext, _SEEN),
    without_functorch,
    torch.no_grad,
]
_functorch = or_else("_C._functorch", None, "tensors inside vmap and grad are counted as lost")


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


without_autocast: Callable[[], AbstractContextManager[object]] = or_else(
    "_C._DisableAutocast", nullcontext, _SEEN
)


_without_dispatch_modes = or_else(
    "utils._python_dispatch._disable_current_modes", nullcontext, _SEEN
)
_without_last_function_mode = or_else("overrides._pop_mode_temporarily", nullcontext, _SEEN)
#: This thread's TorchFunctionModes that are in force, the latest last.
function_modes: Any = or_else(
    "overrides._get_current_function_mode_stack", None, "op/*, op_grad/* and attention are missing"
)


@contextmanager
def without_modes() -> Iterator[None]:
    """Hides Torch ops from every mode, while tensor subclasses go on working."""
    with _without_dispatch_modes(), ExitStack() as hidden:
        for _ in function_modes() if function_modes else ():
            hidden.enter_context(_without_last_function_mode())
        yield


def unwrap_tensor(
    tensor: Tensor, hidden: Callable[[], AbstractContextManager[object]] = unobserved
) -> Tensor:
    """What is inside functorch's wrappers, with vmap's dimensions first, or a DTensor's shard."""
    if _functorch and (
        _functorch.is_batchedtensor(tensor) or _functorch.is_gradtrackingtensor(tensor)
    ):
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


def under_vmap(tensor: Tensor) -> tuple[Tensor, list[int]] | None:
    """The batch that a tensor inside vmap stands for, if that requires a gradient, which the
    tensor itself never admits. With it, the order that puts the mapped dimensions first."""
    mapped: list[int] = []
    while _functorch and _functorch.is_batchedtensor(tensor):
        mapped.append(_functorch.maybe_get_bdim(tensor))
        tensor = _functorch.get_unwrapped(tensor)
    if not mapped or not tensor.requires_grad:
        return None
    others = list(range(tensor.dim()))
    first = [others.pop(dimension) for dimension in reversed(mapped)]
    return tensor, first + others


def is_grad_wrapper(tensor: Tensor) -> bool:
    """Whether it belongs to a transform such as `torch.func.grad`."""
    return bool(_functorch and _functorch.is_gradtrackingtensor(tensor))


def overrides_dispatch(tensor: Tensor) -> bool:
    """Whether a subclass, and not the tensor's memory, decides what its values are."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_fake(tensor: Tensor) -> bool:
    """Whether it only claims to be on its device."""
    return hasattr(tensor, "fake_mode")


def is_zero_tensor(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


#: Sees each operator below autograd, in backward too.
DispatchMode: Any = or_else(
    "utils._python_dispatch.TorchDispatchMode", object, "single operators cannot be followed"
)


def changes_arguments(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


def sparse_values(tensor: Tensor) -> Tensor:
    """A COO tensor's own, even if it is not coalesced."""
    return tensor._values()
