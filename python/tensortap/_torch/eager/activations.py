"""Reaches the gradients of the activations that the extension leaves to Python."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor
from torch.utils.hooks import RemovableHandle, unserializable_hook

from tensortap._recorder_ext import SitePair
from tensortap._torch import compat, tensors
from tensortap._torch.eager.checkpointing import FirstRuns

GradientHook = Callable[[Tensor | None], None]

CHANGED_VIEW = "it is a view of other elements than its base's, and was changed in place"
INSIDE_VMAP = "its module runs inside vmap"


@dataclass(slots=True)
class PairState:
    #: The Recorder's hooks on leaves, which unlike others outlive their graph.
    leaf_hooks: list[RemovableHandle]
    first_runs: FirstRuns = field(default_factory=FirstRuns)


def announce(pair: SitePair, tensor: Tensor) -> None:
    tensors.announce(pair.value, tensor)
    requires_grad = tensor.requires_grad or compat.tensors.under_vmap(tensor) is not None
    if requires_grad or compat.autograd.inside_autograd_function():
        tensors.announce(pair.gradient, tensor)


def recomputed(pair: SitePair, tensor: Tensor) -> None:
    call = pair.state.first_runs.claim(pair.gradient.step_token())
    if call is not None:
        watch_gradient(pair, tensor, call)


def watch_gradient(pair: SitePair, tensor: Tensor, call: int) -> None:
    step_token = pair.gradient.step_token()
    if compat.autograd.inside_autograd_function() and tensor.grad_fn is None:
        pair.state.first_runs.note(step_token, call)
        return
    if tensor.requires_grad:
        _hook(pair, tensor, call, partial(pair.take_gradient, call, step_token))
    elif (found := compat.tensors.under_vmap(tensor)) is not None:
        _hook_batch(pair, *found, call)


def _hook_batch(pair: SitePair, batch: Tensor, order: list[int], call: int) -> None:
    if type(batch) is not Tensor or compat.tensors.is_grad_wrapper(batch):
        pair.gradient.skip(INSIDE_VMAP, call, False)
        return
    step_token = pair.gradient.step_token()

    def take(gradient: Tensor | None) -> None:
        if gradient is not None:
            values = compat.tensors.unwrap_tensor(gradient)  # a pass may be mapped too
            outer = values.dim() - len(order)
            with compat.tensors.unobserved():
                values = values.permute([*range(outer), *(outer + each for each in order)])
            pair.take_gradient(call, step_token, values)

    _hook(pair, batch, call, take)


def _hook(pair: SitePair, tensor: Tensor, call: int, take: GradientHook) -> None:
    if tensor.grad_fn is None:
        _hook_leaf(tensor, take, pair.state.leaf_hooks)
    elif type(tensor) is Tensor and (base := _changeable_base(tensor)) is not None:
        skip = partial(pair.gradient.skip, CHANGED_VIEW, call, False)
        _hook_view(
            tensor,
            base,
            compat.autograd.change_detector(tensor),
            take,
            skip,
            compat.tensors.unobserved,
        )
    else:
        compat.autograd.hook_node(tensor, take)


def hook_traced(tensor: Tensor, take: GradientHook, skip: Callable[[str], None]) -> None:
    """The same for a tensor of the compiler's, which has no memory and lives for one trace."""
    if tensor.grad_fn is None:
        _hook_leaf(tensor, take, [])
    elif (base := _changeable_base(tensor)) is not None:
        before = compat.autograd.version(tensor)

        def changed() -> bool:
            return compat.autograd.version(tensor) != before

        _hook_view(tensor, base, changed, take, partial(skip, CHANGED_VIEW), nullcontext)
    else:
        compat.autograd.hook_node(tensor, take)


def _changeable_base(tensor: Tensor) -> Tensor | None:
    base = compat.autograd.view_base(tensor)
    if base is None or base.grad_fn is None or tensor.is_nested or base.is_nested:
        return None
    return base


def _hook_leaf(leaf: Tensor, take: GradientHook, handles: list[RemovableHandle]) -> None:
    def once(gradient: Tensor) -> None:
        handle.remove()
        take(gradient)

    handle = leaf.register_hook(unserializable_hook(once))  # type: ignore[no-untyped-call]
    handles.append(handle)


def _hook_view(
    view: Tensor,
    base: Tensor,
    changed: Callable[[], bool],
    take: GradientHook,
    skip: Callable[[], None],
    hidden: Callable[[], AbstractContextManager[object]],
) -> None:
    """An in-place op on a view reroutes its gradient through the base, past the view's own node."""
    shape, strides, dtype = view.shape, view.stride(), view.dtype
    base_shape, base_strides = base.shape, base.stride()

    def at_view(gradient: Tensor | None) -> None:
        if not changed():
            take(gradient)

    def at_base(gradient: Tensor | None) -> None:
        if gradient is None or not changed():
            return
        if gradient.dtype == dtype and _walk(shape, strides) == _walk(base_shape, base_strides):
            with hidden():
                gradient = gradient.reshape(shape)
            take(gradient)
        else:
            skip()

    compat.autograd.hook_node(view, at_view)
    compat.autograd.hook_node(base, at_base)


def is_like_its_base(view: Tensor) -> bool:
    """Whether it has all its base's elements in the same order."""
    base = compat.autograd.view_base(view)
    if base is None or base.dtype != view.dtype:
        return False
    return _walk(view.shape, view.stride()) == _walk(base.shape, base.stride())


def _walk(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The order in which a tensor visits memory, as the fewest (extent, stride) pairs."""
    merged: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides, strict=True):
        if merged and merged[-1][1] == extent * stride:
            merged[-1] = merged[-1][0] * extent, stride
        elif extent != 1:
            merged.append((extent, stride))
    return merged
