"""Keeps our forward hooks around the user's, and out of a module's copies."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.utils.hooks import RemovableHandle

from tensortap._torch.compat.lookup import optional
from tensortap._torch.compat.patches import Shared, replace


class _HookTable:
    """Pickles and copies a module's table of hooks without ours."""

    def __init__(self, table: Any) -> None:
        self.table = table
        self.ours: set[int] = set()
        #: Those of ours that run between the user's and `forward`.
        self.inner: set[int] = set()

    def depth(self, key: int) -> int:
        return 2 if key in self.inner else 0 if key in self.ours else 1

    def __call__(self, protocol: int) -> tuple[object, ...]:
        theirs = [item for item in self.table.items() if item[0] not in self.ours]
        return type(self.table), (), None, None, iter(theirs)


def _tables(module: nn.Module) -> Iterator[Any]:
    yield from (module._forward_hooks, module._forward_hooks_always_called)
    yield from (module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs)


def _put_in_order(module: nn.Module) -> None:
    # Not with move_to_end, after which the compiler of PyTorch 2.8 mixes up a module's hooks.
    for table, outer_last in ((module._forward_pre_hooks, False), (module._forward_hooks, True)):
        if isinstance(hider := vars(table).get("__reduce_ex__"), _HookTable):
            for key in sorted(table, key=hider.depth, reverse=outer_last):
                table[key] = table.pop(key)


def _keeping_the_order(register: Callable[..., object]) -> Callable[..., object]:
    def register_inside_ours(module: nn.Module, /, *args: object, **kwargs: object) -> object:
        handle = register(module, *args, **kwargs)
        if not is_dynamo_compiling():
            _put_in_order(module)
        return handle

    return register_inside_ours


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


def _hiding_ours(create: Callable[..., object]) -> Callable[..., object]:
    """`torch.jit.script` compiles a module's hooks with it, and would raise at ours."""

    def create_script_module(nn_module: nn.Module, *args: object, **kwargs: object) -> object:
        with _without_our_hooks(nn_module):
            return create(nn_module, *args, **kwargs)

    return create_script_module


def _install(undo: ExitStack) -> None:
    for name in ("register_forward_pre_hook", "register_forward_hook"):
        undo.callback(replace(nn.Module, name, _keeping_the_order))
    if optional("jit._recursive.create_script_module") is not None:
        undo.callback(replace(optional("jit._recursive"), "create_script_module", _hiding_ours))


_patches = Shared(_install)


def adopt(module: nn.Module, handle: RemovableHandle, inner: bool = False) -> Callable[[], None]:
    """Makes a forward hook one of ours. Returns what removes it."""
    release = _patches.acquire()
    tables = [table for table in _tables(module) if handle.id in table]
    for table in tables:
        vars(table).setdefault("__reduce_ex__", _HookTable(table)).ours.add(handle.id)
        if inner:
            table.__reduce_ex__.inner.add(handle.id)
    _put_in_order(module)

    def remove() -> None:
        handle.remove()
        for table in tables:
            table.__reduce_ex__.ours.discard(handle.id)
            table.__reduce_ex__.inner.discard(handle.id)
            if not table.__reduce_ex__.ours:
                del table.__reduce_ex__
        release()

    return remove
