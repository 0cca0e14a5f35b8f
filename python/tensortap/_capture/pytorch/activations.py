"""Reaches the gradients of the activations that the extension leaves to Python."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle, unserializable_hook

from tensortap._capture.pytorch import private, tensors
from tensortap._capture.pytorch.checkpointing import FirstRuns
from tensortap._recorder_ext import Point

GradientHook = Callable[[Tensor | None], None]


@dataclass(slots=True)
class PointState:
    #: The Recorder's hooks on leaves, which unlike others outlive their graph.
    leaf_hooks: list[RemovableHandle]
    first_runs: FirstRuns = field(default_factory=FirstRuns)


def announce(point: Point, tensor: Tensor) -> None:
    tensors.announce(point.act, tensor)
    if tensor.requires_grad or private.inside_autograd_function():
        tensors.announce(point.grad, tensor)


def recomputed(point: Point, tensor: Tensor) -> None:
    call = point.state.first_runs.claim(point.grad.step_token())
    if call is not None:
        watch_gradient(point, tensor, call)


def watch_gradient(point: Point, tensor: Tensor, call: int) -> None:
    step_token = point.grad.step_token()
    if private.inside_autograd_function() and tensor.grad_fn is None:
        point.state.first_runs.note(step_token, call)
        return
    if not tensor.requires_grad:
        return
    take = partial(point.take_gradient, call, step_token)
    if tensor.grad_fn is None:
        _hook_leaf(tensor, take, point.state.leaf_hooks)
        return
    base = private.view_base(tensor) if type(tensor) in (Tensor, nn.Parameter) else None
    if base is None or base.grad_fn is None or tensor.is_nested or base.is_nested:
        _hook_node(tensor, take)
    else:
        why = "it is a view of other elements than its base's, and was changed in place"
        _hook_view(tensor, base, take, partial(point.grad.skip, why, call, False))


def _hook_node(tensor: Tensor, hook: GradientHook) -> None:
    index = tensor.output_nr
    assert tensor.grad_fn is not None
    tensor.grad_fn.register_prehook(lambda gradients: hook(gradients[index]))


def _hook_leaf(leaf: Tensor, take: GradientHook, handles: list[RemovableHandle]) -> None:
    def once(gradient: Tensor) -> None:
        handle.remove()
        take(gradient)

    handle = leaf.register_hook(unserializable_hook(once))  # type: ignore[no-untyped-call]
    handles.append(handle)


def _hook_view(view: Tensor, base: Tensor, take: GradientHook, skip: Callable[[], None]) -> None:
    """An in-place op on a view reroutes its gradient through the base, past the view's own node."""
    changed = private.change_detector(view)
    shape = view.shape
    same_order = (view.is_contiguous() and base.is_contiguous()) or (
        shape == base.shape and view.stride() == base.stride()
    )
    same_elements = view.numel() == base.numel() and view.dtype == base.dtype

    def at_view(gradient: Tensor | None) -> None:
        if not changed():
            take(gradient)

    def at_base(gradient: Tensor | None) -> None:
        if gradient is None or not changed():
            return
        if same_order and same_elements and gradient.layout == base_layout:
            with private.unobserved():
                gradient = gradient.reshape(shape)
            take(gradient)
        else:
            skip()

    base_layout = base.layout
    _hook_node(view, at_view)
    _hook_node(base, at_base)
