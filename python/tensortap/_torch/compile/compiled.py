"""Leaves capture's operators in the graph that torch.compile is making.

Dynamo puts the functions marked `_in_graph` into its graph unread. AOTAutograd then runs them with
real autograd, so a gradient is hooked much as in eager code, and what the hook does is traced into
the backward graph.
"""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from tensortap._capture import process
from tensortap._capture.recording import Step
from tensortap._torch import compat
from tensortap._torch.compile import operators
from tensortap._torch.eager import activations
from tensortap._torch.parts import tensor_parts

F = TypeVar("F", bound=Callable[..., None])

_SUBCLASS = "it is a tensor subclass inside a compiled graph"
_GRAPH_INPUT = (
    "it is an input of a compiled graph, which does not see the gradient from its other uses. The "
    "act_grad of the module that made it is whole"
)


def _in_graph(function: F) -> F:
    torch.compiler.allow_in_graph(function)  # type: ignore[no-untyped-call]
    torch.fx.node.has_side_effect(function)
    return function


def _skip(handle: Tensor | None, kind: str, name: str, why: str) -> None:
    operators.skip(torch.full((), -1, device="cpu") if handle is None else handle, kind, name, why)


@_in_graph
def trace_input(handle: Tensor, name: str, tensor: Tensor) -> None:
    with compat.compiler.traced_values(tensor) as values:
        if values is None:
            _skip(handle, "input", name, _SUBCLASS)
        else:
            operators.take_input(values, handle, name)


@_in_graph
def trace_input_gradient(handle: Tensor, name: str) -> None:
    if torch.is_grad_enabled():
        _skip(handle, "input_grad", name, "its module is inside a compiled graph")


def _why_no_gradient(tensor: Tensor) -> str | None:
    """None if the graph sees the whole gradient, or there is none."""
    if compat.tensors.under_vmap(tensor) is not None:
        return activations.INSIDE_VMAP
    return _GRAPH_INPUT if tensor.requires_grad and compat.compiler.is_input(tensor) else None


@_in_graph
def trace_output(handle: Tensor | None, name: str, tensor: Tensor, with_gradient: bool) -> None:
    if not compat.compiler.compiling():  # a backend that runs Dynamo's graph as it is
        if found := operators.locate(handle, name):
            found[0].session.shield(found[0].take_outputs, found[1], tensor)
        return
    with_gradient = with_gradient and torch.is_grad_enabled()
    if with_gradient and (why := _why_no_gradient(tensor)) is not None:
        with compat.tensors.without_functorch():
            _skip(handle, "act_grad", name, why)
        with_gradient = False
    with_gradient = with_gradient and tensor.requires_grad
    with compat.compiler.traced_values(tensor) as values:
        if values is None:
            for kind in ("act", "act_grad") if with_gradient else ("act",):
                _skip(handle, kind, name, _SUBCLASS)
            return
        if not with_gradient:
            operators.take_output(values, handle, name)
            return
        ticket = operators.take_output_with_gradient(values, handle, name)

    def take(gradient: Tensor | None) -> None:
        if gradient is not None:
            with compat.compiler.traced_values(gradient) as values:
                if values is not None:
                    operators.take_gradient(values, ticket, handle, name)

    if compat.compiler.recording_graph():
        activations.hook_traced(tensor, take, lambda why: _skip(handle, "act_grad", name, why))


@_in_graph
def _trace_log(index: int, name: str, tensor: Tensor, step: int | None, coming: bool) -> None:
    with compat.compiler.traced_values(tensor) as values:
        if values is None:
            operators.log(torch.zeros((), device="cpu"), index, name, step, coming, _SUBCLASS)
        else:
            operators.log(values, index, name, step, coming, "")


def trace_tap(name: str, value: object) -> None:
    if compat.compiler.exporting():
        return
    for suffix, tensor in tensor_parts(value):
        trace_output(None, name + suffix, tensor, True)


def trace_log(index: int, name: str, value: object, step: Step) -> None:
    """`index` is the Recorder's among the open ones, or -1 for the active one."""
    if compat.compiler.exporting():
        return
    if isinstance(value, Tensor):
        tensor = value
    elif isinstance(value, float):
        tensor = torch.scalar_tensor(value, dtype=torch.float64, device="cpu")
    else:
        tensor = torch.as_tensor(value, device="cpu")
    number = None if isinstance(step, str) else step
    _trace_log(index, name, tensor, number, isinstance(step, str))


for _code in process.called_by_models:
    compat.compiler.never_compile_alone(_code)
