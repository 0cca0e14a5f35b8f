"""Autograd's passes, nodes and hooks."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from tensortap._torch.compat.lookup import required
from tensortap._torch.compat.tensors import unobserved

#: Numbers the backward pass under way, and is -1 outside one.
graph_task_id: Callable[[], int] = required("_C._current_graph_task_id")
#: The autograd node that this thread is running, or None.
running_node: Callable[[], Any] = required("_C._current_autograd_node")
#: The number that this thread's next autograd node will get.
next_node_number: Callable[[], int] = required("_C._autograd._get_sequence_nr")
#: Runs a function when the backward pass under way has finished.
after_backward: Callable[[Callable[[], object]], None] = required(
    "autograd.Variable._execution_engine.queue_callback"
)
_forward_ad_enabled = required("_C._is_fwd_grad_enabled")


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
