"""A module's members, wrappers, hooks and calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from torch import nn
from torch.utils.hooks import RemovableHandle

from tensortap._torch.compat.lookup import optional

STAND_IN = "_compiled_call_impl"
#: The submodule in which each wrapper keeps the model's own module, by its package and class.
_WRAPPED = {
    ("torch", "OptimizedModule"): "_orig_mod",
    ("torch", "ActivationWrapper"): "_checkpoint_wrapped_module",
    ("torch", "FullyShardedDataParallel"): "_fsdp_wrapped_module",
    ("torch", "DistributedDataParallel"): "module",
    ("torch", "DataParallel"): "module",
    ("deepspeed", "DeepSpeedEngine"): "module",
    ("megatron", "DistributedDataParallel"): "module",
    ("megatron", "Float16Module"): "module",
}


def wrapped_module(module: nn.Module) -> nn.Module | None:
    for kind in type(module).__mro__:
        if key := _WRAPPED.get((kind.__module__.partition(".")[0], kind.__name__)):
            return module._modules.get(key)
    return None


def members(module: nn.Module) -> tuple[Any, Any, Any]:
    """The live mappings of a module's own submodules, parameters and buffers."""
    return module._modules, module._parameters, module._buffers


def is_built(module: nn.Module) -> bool:
    """False until Module.__init__ has run."""
    return "_modules" in vars(module)


def can_intercept() -> bool:
    return STAND_IN in vars(nn.Module) and hasattr(nn.Module, "_call_impl")


def set_interceptor(interceptor: object) -> None:
    setattr(nn.Module, STAND_IN, interceptor)


class _HookTable:
    """Pickles and copies a module's table of hooks without ours."""

    def __init__(self, table: Any) -> None:
        self.table = table
        self.ours: set[int] = set()

    def __call__(self, protocol: int) -> tuple[object, ...]:
        theirs = [item for item in self.table.items() if item[0] not in self.ours]
        return type(self.table), (), None, None, iter(theirs)


def _tables(module: nn.Module) -> Iterator[Any]:
    yield from (module._forward_hooks, module._forward_hooks_always_called)
    yield from (module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs)


def run_first(module: nn.Module, handle: RemovableHandle) -> None:
    """Like `prepend=True`, after which the compiler of PyTorch 2.8 mixes up a module's hooks."""
    hooks = module._forward_pre_hooks
    for key in [key for key in hooks if key != handle.id]:
        hooks[key] = hooks.pop(key)


@contextmanager
def _without_our_hooks(model: nn.Module) -> Iterator[None]:
    tables = [table for module in model.modules() for table in _tables(module)]
    hiders = [vars(table).get("__reduce_ex__") for table in tables]
    saved = [(each, dict(each.table)) for each in hiders if isinstance(each, _HookTable)]
    for each, _ in saved:
        for key in each.ours:
            each.table.pop(key, None)
    try:
        yield
    finally:
        for each, hooks in saved:
            each.table.clear()
            each.table.update(hooks)


@cache
def _hide_from_torchscript() -> None:
    """`torch.jit.script` compiles a module's hooks with it, and would raise at ours."""
    if (create := optional("jit._recursive.create_script_module")) is None:
        return

    @wraps(create)
    def create_script_module(nn_module: nn.Module, *args: object, **kwargs: object) -> object:
        with _without_our_hooks(nn_module):
            return create(nn_module, *args, **kwargs)

    optional("jit._recursive").create_script_module = create_script_module


def hide_from_copies(module: nn.Module, handle: RemovableHandle) -> Callable[[], None]:
    """Keeps a forward hook out of the module's copies, pickles and TorchScript. Returns what
    removes it."""
    _hide_from_torchscript()
    tables = [table for table in _tables(module) if handle.id in table]
    for table in tables:
        vars(table).setdefault("__reduce_ex__", _HookTable(table)).ours.add(handle.id)

    def remove() -> None:
        handle.remove()
        for table in tables:
            table.__reduce_ex__.ours.discard(handle.id)
            if not table.__reduce_ex__.ours:
                del table.__reduce_ex__

    return remove
