"""Tells one model's updates among all the optimizer steps of the process."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from sys import _getframe
from types import FrameType
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakSet

from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from tensortap._recorder_ext import Session
from tensortap._torch.compat import patches
from tensortap._torch.steps import optimizers


class UpdatedModel(Protocol):
    def parameter_ids(self) -> set[int]: ...
    def optimizer_found(self, optimizer: Optimizer) -> None: ...
    def before_update(self, optimizer: Optimizer, with_closure: bool) -> None: ...
    def after_update(self, optimizer: Optimizer) -> None: ...


def _is_running(frame: FrameType, below: FrameType | None) -> bool:
    """Whether `frame` has called `below`. No hook says that a step has raised, but this does."""
    while below is not None and (below := below.f_back) is not frame:
        pass
    return below is not None


class Updates:
    """An update is an outermost `step` of an optimizer that was given, is inside one that was, or
    holds any of the model's parameters."""

    def __init__(self, session: Session, model: UpdatedModel) -> None:
        self._shield, self._model = session.shield, model
        #: Wrappers too.
        self.known: WeakSet[Optimizer] = WeakSet()
        self._others: WeakKeyDictionary[Optimizer, list[int]] = WeakKeyDictionary()
        self._open: tuple[Optimizer, FrameType | None] | None = None
        self._in_framework = False
        #: Inside a wrapper's `step`: the updates that are over when it returns.
        self._unfinished: list[Optimizer] | None = None
        self._wrapper_types: set[type] = set()
        self._undo = ExitStack()
        self._undo.callback(optimizers.subscribe(self))

    def detach(self) -> None:
        self._undo.close()

    def add(self, optimizer: object) -> None:
        innermost = optimizers.innermost(optimizer)
        for each in optimizers.with_wrapped(optimizer):
            if not isinstance(each, Optimizer) or each in self.known:
                continue
            self.known.add(each)
            if any(each is inner for inner in innermost):
                self._model.optimizer_found(each)
            kind = type(each)
            if not getattr(kind.step, "hooked", False) and kind not in self._wrapper_types:
                self._wrapper_types.add(kind)
                self._undo.callback(patches.replace(kind, "step", self._around_unhooked))

    def forget_others(self) -> None:
        """For when the model has other parameters than before."""
        self._others.clear()

    @contextmanager
    def as_one_update(self, optimizer: Optimizer) -> Iterator[None]:
        """For a framework that steps `optimizer` in pieces, or not at all after an overflow."""
        if self._in_framework:
            yield
            return
        self._shield(self.add, optimizer)
        self._shield(self._model.before_update, optimizer, False)
        self._in_framework = True
        try:
            yield
        finally:
            self._in_framework = False
        self._shield(self._model.after_update, optimizer)

    def step_begins(self, optimizer: Optimizer, closure: bool, frame: FrameType | None) -> None:
        if not (optimizer in self.known or self._shield(self._adopt, optimizer)):
            return
        outer = self._open and self._open[1]
        if not (self._in_framework or (outer and _is_running(outer, frame))):
            self._open = optimizer, frame
            self._shield(self._model.before_update, optimizer, closure)

    def step_ends(self, optimizer: Optimizer, frame: FrameType | None) -> None:
        if self._open is None or self._open[0] is not optimizer:
            return
        if (outer := self._open[1]) and outer is not frame and _is_running(outer, frame):
            return  # a subclass has called its base's step
        self._open = None
        if self._unfinished is None:
            self._shield(self._model.after_update, optimizer)
        else:
            self._unfinished.append(optimizer)

    def _adopt(self, optimizer: Optimizer) -> bool:
        groups = [id(group["params"]) for group in optimizer.param_groups]
        if self._others.get(optimizer) == groups:
            return False
        if self._model.parameter_ids().isdisjoint(map(id, optimizers.parameters_of(optimizer))):
            self._others[optimizer] = groups
            return False
        self.add(optimizer)
        return True

    def _around_unhooked(self, step: Callable[..., object]) -> Callable[..., object]:
        """For a class that skips `Optimizer.__init__`, and so has no hooks. If it is a wrapper, it
        may step what is inside it or not, and then change the parameters some more."""

        def hooked(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> object:
            run = partial(step, optimizer, *args, **kwargs)
            if is_dynamo_compiling() or self._unfinished is not None or optimizer not in self.known:
                return run()
            if len(optimizers.with_wrapped(optimizer)) == 1:
                closure = optimizers.has_closure((optimizer, *args), kwargs)
                self.step_begins(optimizer, closure, _getframe())
                result = run()
                self.step_ends(optimizer, _getframe())
                return result
            self._unfinished = []
            try:
                return run()
            finally:
                updated, self._unfinished = self._unfinished, None
                for inner in updated:
                    self._shield(self._model.after_update, inner)

        return hooked
