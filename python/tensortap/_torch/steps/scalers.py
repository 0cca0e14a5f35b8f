"""Hears of each loss that any GradScaler of the process scales."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeAlias

from torch import Tensor, nn
from torch.amp import GradScaler
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_dynamo_compiling

from tensortap._torch.compat import patches
from tensortap._torch.parts import tensor_parts

#: Gets the scaler and the loss, before the backward pass. It may not raise.
Subscriber: TypeAlias = Callable[[GradScaler, object], object]

_subscribers: list[Subscriber] = []


def _telling(scale: Callable[..., object]) -> Callable[..., object]:
    def tell_and_scale(scaler: GradScaler, /, *args: object, **kwargs: object) -> object:
        scaled = scale(scaler, *args, **kwargs)
        if not is_dynamo_compiling() and scaler.is_enabled():
            for subscriber in tuple(_subscribers):
                subscriber(scaler, scaled)
        return scaled

    return tell_and_scale


def _install(undo: ExitStack) -> None:
    def cover(kind: type[GradScaler]) -> None:
        if "scale" in vars(kind):
            undo.callback(patches.replace(kind, "scale", _telling))
        for subclass in kind.__subclasses__():
            cover(subclass)

    cover(GradScaler)
    # FSDP's scaler, for one, has a `scale` of its own and may be imported later.
    GradScaler.__init_subclass__ = classmethod(cover)  # type: ignore[method-assign,assignment]
    undo.callback(delattr, GradScaler, "__init_subclass__")


_patches = patches.Shared(_install)


def subscribe(subscriber: Subscriber) -> Callable[[], None]:
    """Returns what ends that."""
    release = _patches.acquire()
    _subscribers.append(subscriber)

    def unsubscribe() -> None:
        _subscribers.remove(subscriber)
        release()

    return unsubscribe


def trains_another_model(loss: object, parameter_ids: set[int]) -> bool:
    """Whether the gradients of `loss` are certain to go to other parameters only."""
    pending: list[Any] = [tensor.grad_fn for _, tensor in tensor_parts(loss)]
    seen, found_others = set(), False
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        leaf: Tensor | None = getattr(node, "variable", None)
        # A checkpoint or a sharding framework hides its parameters behind a function of its own.
        if id(leaf) in parameter_ids or isinstance(node, BackwardCFunction):
            return False
        found_others |= type(leaf) is nn.Parameter
        pending += [following for following, _ in node.next_functions]
    return found_others
