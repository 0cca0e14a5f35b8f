"""Autograd's passes, nodes and hooks."""

import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from tensortap._torch.compat.lookup import optional, or_else
from tensortap._torch.compat.tensors import unobserved

_NO_REENTRANT = "act_grad/* is missing inside reentrant checkpoints"

#: Numbers the backward pass under way, and is -1 outside one.
graph_task_id: Callable[[], int] = or_else(
    "_C._current_graph_task_id",
    lambda: -1,
    "what a checkpoint recomputes is recorded as further calls",
)
#: The autograd node that this thread is running, or None.
running_node: Callable[[], Any] = or_else("_C._current_autograd_node", lambda: None, _NO_REENTRANT)
#: The number that this thread's next autograd node will get, or -1 if that is unknown.
next_node_number: Callable[[], int] = or_else(
    "_C._autograd._get_sequence_nr", lambda: -1, f"{_NO_REENTRANT}, and input_grad/* everywhere"
)
#: Runs a function when the backward pass under way has finished.
after_backward: Callable[[Callable[[], object]], None] = or_else(
    "autograd.Variable._execution_engine.queue_callback",
    lambda _: None,
    "input_grad/* is missing where backward leaves out a part of the module",
)
_forward_ad_enabled = or_else("_C._is_fwd_grad_enabled", lambda: True, _NO_REENTRANT)
_gradient_of = vars(torch._C.TensorBase)["grad"].__get__  # whatever a subclass puts in its way
_storage_users = optional("_C._storage_Use_Count")

#: The function of `torch.autograd` through which `backward` and `grad` run a pass.
RUN_PASS = "_engine_run_backward"


def passes_are_unpatched() -> bool:
    """Also true after PyTorch has patched `RUN_PASS` for a while, and put back its own."""
    own = getattr(torch.autograd.graph, RUN_PASS, None)
    return own is not None and getattr(torch.autograd, RUN_PASS, None) is own


def describe_pass(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, bool]:
    """From the arguments of `RUN_PASS`: whether it fills `.grad`, and whether it makes a graph."""
    return kwargs.get("accumulate_grad", True), len(args) > 3 and bool(args[3])


def references(parameter: Tensor) -> tuple[int, int] | None:
    """Counts those to the gradient, and those to its memory. None if that cannot be known."""
    gradient = _gradient_of(parameter)
    if gradient is None:
        return 0, 0
    if gradient.layout != torch.strided or _storage_users is None:
        return None
    return sys.getrefcount(gradient), _storage_users(gradient.untyped_storage()._cdata)


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def recomputing() -> bool:
    """Whether activation checkpointing is running a forward again. Hooks run without grad."""
    return graph_task_id() != -1 and torch.is_grad_enabled()


def inside_autograd_function() -> bool:
    """True in an autograd.Function's forward, which is where reentrant checkpointing runs."""
    return not _forward_ad_enabled() and not torch.is_inference_mode_enabled()


def hook_node(tensor: Tensor, hook: Callable[[Tensor | None], None]) -> None:
    """Like `register_hook`, which would also tie the tensor's later hooks, the user's too, to the
    node that it has now, even after an in-place op."""
    theirs = tensor._backward_hooks
    tensor._backward_hooks = None
    try:
        tensor.register_hook(hook)  # type: ignore[no-untyped-call]
    finally:
        tensor._backward_hooks = theirs


def view_base(tensor: Tensor) -> Tensor | None:
    return tensor._base


def version(tensor: Tensor) -> int:
    """Counts the in-place changes of a tensor and of those that share its memory."""
    return tensor._version


def change_detector(tensor: Tensor) -> Callable[[], bool]:
    """Tells whether `tensor` has since been changed in place, without keeping its memory."""
    with unobserved():
        witness = tensor.detach()  # shares the version counter, which outlasts the next line
        witness.data = witness.new_empty(0)
    before = version(witness)
    return lambda: version(witness) != before


def on_gradient_accumulated(parameter: Tensor, hook: Callable[[Tensor], object]) -> RemovableHandle:
    """Like register_post_accumulate_grad_hook, but also for a parameter that is frozen for now."""
    if parameter._post_accumulate_grad_hooks is None:
        parameter._post_accumulate_grad_hooks = OrderedDict()
    handle = RemovableHandle(parameter._post_accumulate_grad_hooks)
    parameter._post_accumulate_grad_hooks[handle.id] = hook
    return handle


def identity(tensor: Tensor) -> int:
    """Changes when `torch.utils.swap_tensors` gives it another's values and autograd hooks."""
    return int(tensor._cdata)


def rearm_gradient_hooks(parameter: Tensor) -> None:
    """After a swap, which leaves the hooks listed but never called."""
    parameter._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks
