"""Follows autograd's passes: when one ends, and whether its `act_grad/*` are the loss's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tensortap._recorder_ext import Site, call_uncompiled, divert_gradients
from tensortap._torch import compat
from tensortap._torch.compat import patches
from tensortap._torch.sites import Sites

_MOST_HELD_BYTES = 256 << 20
_NOT_HELD = (
    "it came from torch.autograd.grad, and was too large to hold until the step showed that no "
    "backward pass would follow"
)


class _Claim(IntEnum):
    """How surely a pass is the loss's. Only a step's passes with the highest claim are recorded."""

    NONE = 0
    GRAD_WITH_GRAPH = 1
    GRAD = 2
    BACKWARD = 3


@dataclass(slots=True)
class _Step:
    mode: str
    best: _Claim = _Claim.NONE
    #: Of passes that a better one may yet displace. None stands for a gradient that did not fit.
    held: list[tuple[Site, Tensor | None, int]] = field(default_factory=list)
    held_bytes: int = 0


class Passes:
    """Calls `backward_ended` after each outermost pass that fills `.grad`."""

    def __init__(self, sites: Sites, backward_ended: Callable[[], None]) -> None:
        self.backward_ended = partial(sites.session.shield, backward_ended)
        #: True while a framework runs the loss's backward pass by `torch.autograd.grad`.
        self.all_are_backward = False
        self._session, self._any_site = sites.session, sites.get("grad/")
        self._open: list[_Step] = []
        self._best_ever: dict[str, _Claim] = {}  # by mode
        _followers.append(self)

    def detach(self) -> None:
        _followers.remove(self)
        while _undo and not _followers:
            _undo.pop()()

    def begin_step(self, mode: str) -> None:
        self._open.append(_Step(mode))
        if not _undo or compat.autograd.passes_are_unpatched():
            self._follow()

    def end_step(self) -> bool:
        """Whether the step had a pass that fills `.grad`."""
        step = self._open.pop()
        if step.best > self._best_ever.get(step.mode, _Claim.NONE):
            self._best_ever[step.mode] = step.best
        for site, gradient, call in step.held:
            if gradient is None:
                site.skip(_NOT_HELD, call, False)
            else:
                site.take(gradient, call, False)
        return step.best is _Claim.BACKWARD

    def begin_pass(self, claim: _Claim) -> None:
        if self._open and claim > (step := self._open[-1]).best:
            step.best, step.held, step.held_bytes = claim, [], 0

    def receive(self, claim: _Claim, site: Site, gradient: Tensor, call: int) -> bool:
        """False for a gradient of another Recorder's."""
        if not self._open or not site.shares_session_with(self._any_site):
            return False
        step = self._open[-1]
        if claim < step.best:
            return True
        if claim >= self._best_ever.get(step.mode, _Claim.BACKWARD):
            site.take(gradient, call, False)
            return True
        if not compat.distributed.is_dtensor(gradient):  # functorch's wrappers end with the pass
            gradient = compat.tensors.unwrap_tensor(gradient)
        step.held_bytes += gradient.numel() * gradient.element_size()
        with compat.tensors.without_modes():
            kept = gradient.detach() if step.held_bytes <= _MOST_HELD_BYTES else None
        step.held.append((site, kept, call))
        return True

    def _follow(self) -> None:
        name = compat.autograd.RUN_PASS
        if hasattr(torch.autograd, name):
            _undo.append(patches.replace(torch.autograd, name, _followed))
            compat.compiler.never_compile_alone(getattr(torch.autograd, name).__code__)
        else:
            self._session.warn_once(
                name,
                f"This PyTorch has no torch.autograd.{name}, so grad/* is taken only where the "
                "optimizer receives it unchanged. A newer tensortap may know this version.",
            )


_followers: list[Passes] = []
_undo: list[patches.Undo] = []


def _receive(claim: _Claim, site: Site, gradient: Tensor, call: int) -> None:
    if not any(each.receive(claim, site, gradient, call) for each in _followers):
        site.take(gradient, call, False)


def _begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Claim:
    fills_grad, makes_graph = compat.autograd.describe_pass(args, kwargs)
    if fills_grad or any(each.all_are_backward for each in _followers):
        claim = _Claim.BACKWARD
    else:
        claim = _Claim.GRAD_WITH_GRAPH if makes_graph else _Claim.GRAD
        divert_gradients(partial(_receive, claim))
    for each in _followers:
        each.begin_pass(claim)
    return claim


def _followed(run: Callable[..., object]) -> Callable[..., object]:
    def run_pass(*args: Any, **kwargs: Any) -> object:
        # A pass inside another is part of it, and the compiler's passes compute nothing.
        if compat.autograd.graph_task_id() != -1 or call_uncompiled(compat.compiler.compiling):
            return run(*args, **kwargs)
        claim = call_uncompiled(_begin, args, kwargs)
        try:
            return run(*args, **kwargs)
        finally:
            if claim == _Claim.BACKWARD:
                for each in _followers:
                    each.backward_ended()
            else:
                divert_gradients(None)

    compat.compiler.never_compile_alone(run_pass.__code__)
    return run_pass
