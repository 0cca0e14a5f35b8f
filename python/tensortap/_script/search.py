"""Waits in a process that has imported PyTorch until it trains a model, and then captures that.

PyTorch has no hook for a new optimizer, so its constructor is wrapped. Module calls
are looked at only from an optimizer's creation until its model is found. That goes through
`Module.__call__`, because a global forward hook makes torch.compile warn. Calls inside a compiled
function are not seen, so a compilation ends the wait too.
"""

import functools
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.utils.data import get_worker_info

from tensortap._errors import Error
from tensortap._terminal import note

if TYPE_CHECKING:
    from tensortap._script.capture import Capture


def _after_init(kind: type[Any], action: Callable[[Any], None]) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def init(self: object, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        action(self)

    kind.__init__ = init


class Search:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._capture: Capture | None = None
        self._stopped = False
        #: Those whose model has not been found yet, oldest first, with the ids of the parameters
        #: that each was made for. DeepSpeed, for one, puts copies in their place.
        self._new_optimizers: weakref.WeakKeyDictionary[Optimizer, set[int]]
        self._new_optimizers = weakref.WeakKeyDictionary()
        self._untrained: set[int] = set()  # modules that hold none of their parameters
        self._looking: ExitStack | None = None
        self._unsubscribe: Callable[[], None] | None = None
        _after_init(Optimizer, functools.partial(self._guarded, self._optimizer_made))
        os.register_at_fork(after_in_child=self._forked)

    def _guarded(self, action: Callable[[Any], None], subject: object) -> None:
        """No failure of ours reaches the script."""
        if self._stopped:
            return
        try:
            action(subject)
        except Exception as error:
            cause = error if isinstance(error, Error) else repr(error)
            self._stop(f"this process goes on without capture: {cause}")

    def _stop(self, message: str) -> None:
        if not self._stopped:
            note(message)
            self._stopped = True
            self._stop_looking()
            if self._unsubscribe is not None:
                self._unsubscribe()
            if self._capture is not None:
                self._capture.close()

    def _forked(self) -> None:
        if self._capture is not None:  # the run is the parent's
            self._stopped, self._capture = True, None

    def _make_way(self) -> None:
        self._stop(f"the script opens a Recorder of its own, so {self._job['out']} is left alone.")

    def _optimizer_made(self, optimizer: Optimizer) -> None:
        from tensortap._torch.steps.optimizers import parameters_of

        self._new_optimizers[optimizer] = set(map(id, parameters_of(optimizer)))
        self._untrained.clear()
        if self._looking is None:
            self._start_looking()

    def _start_looking(self) -> None:
        from tensortap._recorder_ext import call_uncompiled
        from tensortap._torch import compat
        from tensortap._torch.eager.routing import router
        from tensortap._torch.steps import optimizers

        original = nn.Module.__call__

        def call(module: nn.Module, /, *args: object, **kwargs: object) -> object:
            if not is_dynamo_compiling():
                call_uncompiled(self._guarded, self._module_called, module)
            return original(module, *args, **kwargs)

        def restore() -> None:
            if nn.Module.__call__ is call:  # else somebody has wrapped it in turn
                nn.Module.__call__ = original  # type: ignore[method-assign]

        compat.compiler.never_compile_alone(call.__code__)
        nn.Module.__call__ = call  # type: ignore[method-assign]
        looking, before_compiling = (
            ExitStack(),
            functools.partial(self._guarded, self._compiling, None),
        )
        looking.callback(restore)
        router.join(before_compiling)
        looking.callback(router.leave, before_compiling)
        self._looking = looking
        self._unsubscribe = self._unsubscribe or optimizers.subscribe(self)

    def _stop_looking(self) -> None:
        self._new_optimizers.clear()
        if (looking := self._looking) is not None:
            self._looking = None
            looking.close()

    def _trained(self) -> set[int]:
        from tensortap._torch.steps.optimizers import parameters_of

        trained: set[int] = set()
        for optimizer, made_for in self._new_optimizers.items():
            now = set(map(id, parameters_of(optimizer)))
            trained |= made_for if now.isdisjoint(made_for) and made_for else now
        return trained

    def _module_called(self, module: nn.Module) -> None:
        from tensortap._script import models
        from tensortap._torch import compat

        if not self._new_optimizers or id(module) in self._untrained or not torch.is_grad_enabled():
            return
        if (
            compat.autograd.graph_task_id() != -1
            or compat.compiler.compiling()
            or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
        ):
            return
        if models.held_by(module) & self._trained():
            self._found(module, missed=False)
        else:
            self._untrained.update(id(inner) for inner in module.modules())

    def _compiling(self, _: None) -> None:
        if self._looking is not None and self._new_optimizers:
            self._found(None, missed=False)

    def step_begins(self, optimizer: Optimizer, closure: bool, frame: FrameType | None) -> None:
        pass

    def step_ends(self, optimizer: Optimizer, frame: FrameType | None) -> None:
        """For a script that uses its parameters without calling any module."""
        if optimizer in self._new_optimizers:
            self._guarded(functools.partial(self._found, missed=True), None)

    def _found(self, called: nn.Module | None, *, missed: bool) -> None:
        from tensortap._capture.recording import recordings
        from tensortap._script.capture import Capture

        optimizers, trained = list(self._new_optimizers), self._trained()
        self._new_optimizers.clear()
        if get_worker_info() is not None:
            self._stopped = True
        elif self._capture is None and recordings:
            self._make_way()
        else:
            self._capture = self._capture or Capture(self._job, self._make_way)
            self._capture.follow(optimizers, trained, called, missed=missed)
        # Only now: to join the router afresh would discard the compilation that is under way.
        self._stop_looking()
