"""Looks inside optimizers' wrappers, and hears of every optimizer's `step` in the process."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from types import FrameType
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tensortap._recorder_ext import call_uncompiled
from tensortap._torch import compat
from tensortap._torch.compat import patches


def parameters_of(optimizer: Optimizer) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _can_step(value: object) -> bool:
    # By type, since getattr() would run the code of a lazy proxy. A scheduler has no zero_grad.
    return hasattr(type(value), "step") and hasattr(type(value), "zero_grad")


def _wrapped_by(wrapper: object) -> Iterator[Any]:
    for value in getattr(wrapper, "__dict__", {}).values():
        if isinstance(value, Mapping):
            value = list(value.values())
        yield from filter(_can_step, value if isinstance(value, list | tuple) else [value])


def with_wrapped(optimizer: object) -> list[Any]:
    """It, and the optimizers inside it at any depth and under any attribute."""
    found = [optimizer]
    for each in found:
        found += [inner for inner in _wrapped_by(each) if not any(inner is old for old in found)]
    return found


def innermost(optimizer: object) -> list[Optimizer]:
    """Those of `with_wrapped` that make the update themselves, and so hold the state."""
    found = [each for each in with_wrapped(optimizer) if isinstance(each, Optimizer)]
    leaves = [each for each in found if not any(map(_is_optimizer, _wrapped_by(each)))]
    return leaves or found[-1:]


def _is_optimizer(value: object) -> bool:
    return isinstance(value, Optimizer)


def as_list(optimizers: object) -> list[object]:
    listed = isinstance(optimizers, Iterable) and not hasattr(optimizers, "step")
    return [each for each in (optimizers if listed else [optimizers]) if each is not None]  # type: ignore[attr-defined]


class Subscriber(Protocol):
    """`frame` is that of the call of `step`, or None in compiled code. Neither method may raise."""

    def step_begins(self, optimizer: Optimizer, closure: bool, frame: FrameType | None) -> None: ...
    def step_ends(self, optimizer: Optimizer, frame: FrameType | None) -> None: ...


_subscribers: list[Subscriber] = []
_telling = threading.local()


def _tell(optimizer: Optimizer, closure: bool | None, frame: FrameType | None) -> None:
    _telling.now = True
    try:
        for subscriber in tuple(_subscribers):
            if closure is None:
                subscriber.step_ends(optimizer, frame)
            else:
                subscriber.step_begins(optimizer, closure, frame)
    finally:
        _telling.now = False


def has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Of a call of `step`, with the optimizer first among `args`."""
    return callable(args[1] if len(args) > 1 else kwargs.get("closure"))


def _install(undo: ExitStack) -> None:
    outside_graph = torch.compiler.disable(_tell)  # type: ignore[no-untyped-call]

    def before(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if is_dynamo_compiling():
            outside_graph(optimizer, has_closure(args, kwargs), None)
        else:
            call_uncompiled(_tell, optimizer, has_closure(args, kwargs), sys._getframe(1))

    def after(optimizer: Optimizer, args: object, kwargs: object) -> None:
        if is_dynamo_compiling():
            outside_graph(optimizer, None, None)
        else:
            call_uncompiled(_tell, optimizer, None, sys._getframe(1))

    for function in (before, after, has_closure):
        compat.compiler.never_compile_alone(function.__code__)
    undo.callback(register_optimizer_step_pre_hook(before).remove)
    undo.callback(register_optimizer_step_post_hook(after).remove)


_hooks = patches.Shared(_install)
_late_releases: list[Callable[[], None]] = []


def subscribe(subscriber: Subscriber) -> Callable[[], None]:
    """Returns what ends that."""
    release = _hooks.acquire()
    _subscribers.append(subscriber)

    def unsubscribe() -> None:
        _subscribers.remove(subscriber)
        _late_releases.append(release)
        # To remove a hook from inside itself would break PyTorch's loop over the hooks.
        while _late_releases and not getattr(_telling, "now", False):
            _late_releases.pop()()

    return unsubscribe
