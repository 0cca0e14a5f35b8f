"""Knows which module each thread is running, and sees the Torch functions that it calls.

A TorchFunctionMode sits above autograd and autocast, so PyTorch runs the same kernels as without.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from tensortap._recorder_ext import Session
from tensortap._torch import compat
from tensortap._torch.operators.gradients import NodeOwner, NodeSearch

_MULTI_HEAD = torch.nn.functional.multi_head_attention_forward
_RESULTS = (Tensor, tuple, list)


class Observer(Protocol):
    """What is done with one module's operators."""

    def observe(
        self, function: Callable[..., Any], args: Any, kwargs: Any, result: object
    ) -> None: ...


@dataclass(slots=True)
class _Call:
    module: object
    #: Both are None while the module's hooks run, and if nothing is wanted of it.
    observer: Observer | None = None
    node_owner: NodeOwner | None = None
    entered_mode: bool = False


@cache
def _opened_multi_head() -> Callable[..., Any]:
    """PyTorch's function, which would hand itself to a mode as one operator, made to run as usual.
    The mode then sees the attention inside it."""
    names = _MULTI_HEAD.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(_MULTI_HEAD.__code__, names, argdefs=_MULTI_HEAD.__defaults__)


class _Mode(TorchFunctionMode):
    def __init__(self, session: Session, calls: list[_Call]) -> None:
        self._shield, self._calls = session.shield, calls

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        observer = self._calls[-1].observer if self._calls else None
        if observer is None:
            return function(*args, **kwargs)
        if function is _MULTI_HEAD and all(kind in (Tensor, nn.Parameter) for kind in types):
            with self:
                return _opened_multi_head()(*args, **kwargs)
        result = function(*args, **kwargs)
        if isinstance(result, _RESULTS) and type(result) is not torch.Size:
            self._shield(observer.observe, function, args, kwargs, result)
        return result


compat.compiler.never_compile_alone(_Mode.__torch_function__.__code__)


class RunningCalls(threading.local):
    """One thread's calls of one model's modules, outermost first."""

    def __init__(self, session: Session) -> None:
        self._calls: list[_Call] = []
        self._mode = _Mode(session, self._calls)
        self.nodes = NodeSearch()
        #: The inputs that are a listener's `mask`, by name.
        self.masks: dict[str, Tensor] = {}

    def begin_call(self, module: object) -> None:
        self._calls.append(_Call(module))
        self.nodes.change_owner(None)

    def begin_forward(
        self, module: object, observer: Observer | None, node_owner: NodeOwner | None
    ) -> None:
        if not self._calls or self._calls[-1].module is not module:
            self.begin_call(module)  # a step has ended since the call began
        call = self._calls[-1]
        call.observer, call.node_owner = observer, node_owner
        self.nodes.change_owner(node_owner)
        if observer is not None and self._mode not in compat.tensors.function_modes():
            call.entered_mode = True
            self._mode.__enter__()  # type: ignore[no-untyped-call]

    def end_forward(self, module: object, results: Iterable[Tensor]) -> None:
        if self._calls and self._calls[-1].module is module:
            self._stop_observing(self._calls[-1])
            self.nodes.change_owner(None)
            self.nodes.hook_new_nodes(results)

    def end_call(self, module: object) -> None:
        for depth in reversed(range(len(self._calls))):
            if self._calls[depth].module is module:
                return self.unwind(depth)

    def unwind(self, depth: int = 0) -> None:
        """Ends the calls from that depth on. After a KeyboardInterrupt, no hook has."""
        while len(self._calls) > depth:
            self._stop_observing(self._calls.pop())
        if self._calls:
            self.nodes.change_owner(self._calls[-1].node_owner)
        else:
            self.nodes = NodeSearch()

    def _stop_observing(self, call: _Call) -> None:
        if call.entered_mode and compat.tensors.function_modes()[-1:] == [self._mode]:
            self._mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        call.observer, call.node_owner, call.entered_mode = None, None, False
