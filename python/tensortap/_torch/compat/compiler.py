"""Dynamo, Inductor and torch.export."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tensortap._torch.compat.lookup import optional, or_else
from tensortap._torch.compat.patches import Undo, replace
from tensortap._torch.compat.tensors import unwrap_tensor, without_functorch


@cache
def _dynamo() -> ModuleType:
    return importlib.import_module("torch._dynamo")


def compile_callbacks() -> list[Callable[..., None]] | None:
    """The functions that run before each compilation. `torch.compiler.reset()` empties it."""
    callbacks: list[Callable[..., None]] | None = optional(
        "callback_handler.start_callbacks", _dynamo()
    )
    return callbacks


def forget_compiled_code() -> bool:
    """Has all that was compiled compile again at its next call. False if there was nothing."""
    seen = optional("convert_frame.input_codes.seen", _dynamo())
    if seen is not None and not seen:
        return False
    getattr(_dynamo(), "reset_code_caches", torch.compiler.reset)()
    return True


def guard_on_hooks(guard: bool) -> bool:
    """Sets whether a graph is compiled again for a module with other hooks. Returns the old value.

    Without that, a block with hooks can silently run the graph of a like block that has none.
    """
    config = _dynamo().config
    before = not getattr(config, "skip_nnmodule_hook_guards", False)
    if before != guard and hasattr(config, "skip_nnmodule_hook_guards"):
        config.skip_nnmodule_hook_guards = not guard
    return before


def never_compile_alone(code: CodeType) -> None:
    """The function is still traced as part of a graph, but never starts one of its own."""
    if (skip := optional("eval_frame.skip_code", _dynamo())) is not None:
        skip(code)


_tracing_context = or_else(
    "_guards.TracingContext.try_get", lambda: None, "activations are missing inside compiled graphs"
)


def compiling() -> bool:
    """Whether this thread's tensors are the compiler's stand-ins."""
    return _tracing_context() is not None


def _export_flag() -> bool:
    return getattr(torch.compiler, "_is_exporting_flag", False)


#: Whether `torch.export` is tracing. Where the flag exists, `is_exporting` may say so in
#: torch.compile too.
exporting: Callable[[], bool] = (
    _export_flag
    if hasattr(torch.compiler, "_is_exporting_flag")
    else getattr(torch.compiler, "is_exporting", _export_flag)
)


def keep_operators_in_inductor(example: Any) -> Undo | None:
    """An older Inductor drops an operator that returns nothing, side effect or not. None if this
    one keeps `example` as it is."""
    kernel = optional("FallbackKernel", sys.modules.get("torch._inductor.ir"))
    if kernel is None or kernel.has_side_effects(SimpleNamespace(op_overload=example)):
        return None

    def with_ours(theirs: Callable[[object], bool]) -> Callable[[object], bool]:
        return lambda self: optional("op_overload.namespace", self) == "tensortap" or theirs(self)

    return replace(kernel, "has_side_effects", with_ours)


def keep_order_in_inductor() -> list[Undo]:
    """To have fewer CUDA graphs, Inductor moves our operators to the end, and so keeps every tensor
    that they take alive until then. This has it leave a graph with any of them as it is."""
    scheduler = optional("Scheduler", sys.modules.get("torch._inductor.scheduler"))

    def unless_ours(reorder: Callable[[object, list[Any]], list[Any]]) -> Callable[..., list[Any]]:
        def reordered(self: object, nodes: list[Any]) -> list[Any]:
            ours = any(optional("node.op_overload.namespace", x) == "tensortap" for x in nodes)
            return nodes if ours else reorder(self, nodes)

        return reordered

    names = "maybe_reorder_for_minimizing_partition", "reorder_for_partition_with_simple_dependency"
    return [replace(scheduler, name, unless_ours) for name in names if hasattr(scheduler, name)]


def graph_of(tensor: Tensor) -> object | None:
    """The node of the compiled graph that returned it, or what it is a view of, if one did."""
    node = (tensor if tensor._base is None else tensor._base).grad_fn
    return node if type(node).__name__ == "CompiledFunctionBackward" else None


def is_input(traced: Tensor) -> bool:
    """Whether a stand-in that requires a gradient was made outside the graph."""
    return traced.grad_fn is None or type(traced.grad_fn).__name__ == "Error"


def recording_graph() -> bool:
    """Whether ops are being recorded, and not just run to learn their shapes."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


@contextmanager
def traced_values(tensor: Tensor) -> Iterator[Tensor | None]:
    """What an operator can take of `tensor` within this block, or None for an opaque subclass."""
    with without_functorch():
        values = tensor.detach() if hasattr(tensor, "to_local") else tensor
        values = unwrap_tensor(
            values.to_local() if hasattr(values, "to_local") else values, nullcontext
        )
        yield None if hasattr(values, "__tensor_flatten__") else values.detach()
