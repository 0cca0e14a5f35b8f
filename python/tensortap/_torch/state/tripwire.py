"""Tells of the first use of any parameter's `.grad` outside a backward pass, just before it.

Nothing can clip or clear a gradient without such a use, unless it holds the gradient already.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from tensortap._recorder_ext import call_uncompiled
from tensortap._torch import compat

_OWN: Any = Tensor.grad
_actions: list[Callable[[], object]] = []
_classes: set[type] = set()


def covers(parameter: Tensor) -> bool:
    """Whether `.grad` is the only way to its gradient, if it has one, and can be watched."""
    kind: Any = type(parameter)
    if kind is Tensor or not (kind.grad is _OWN or kind.grad is _WIRE):
        return False
    references = compat.autograd.references(parameter)
    return references is not None and references in ((0, 0), _unshared())


def arm(action: Callable[[], object], classes: set[type]) -> None:
    if action not in _actions:
        _actions.append(action)
    for kind in classes - _classes:
        kind.grad = _WIRE  # type: ignore[attr-defined]
        _classes.add(kind)


def disarm(action: Callable[[], object] | None) -> None:
    if action in _actions:
        _actions.remove(action)
    while _classes and not _actions:
        del _classes.pop().grad  # type: ignore[attr-defined]


@cache
def _unshared() -> tuple[int, int] | None:
    with compat.tensors.unobserved(), torch.inference_mode(False):
        probe = nn.Parameter(torch.zeros(1, device="cpu"))
        probe.grad = torch.zeros(1, device="cpu")
        return compat.autograd.references(probe)


def _use(access: Callable[..., object], *arguments: object) -> Any:
    if compat.autograd.graph_task_id() == -1:
        due = _actions.copy()
        _actions.clear()
        disarm(None)
        for action in due:
            action()
    return access(*arguments)


_WIRE = property(
    partial(call_uncompiled, _use, _OWN.__get__),
    partial(call_uncompiled, _use, _OWN.__set__),
    partial(call_uncompiled, _use, _OWN.__delete__),
)
