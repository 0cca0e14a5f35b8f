"""Takes modules' inputs and outputs, through the Interceptor or through forward hooks."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from tensortap import _recorder_ext
from tensortap._capture.arguments import as_bytes
from tensortap._torch import compat
from tensortap._torch.compile import compiled, operators
from tensortap._torch.eager import calls
from tensortap._torch.parts import input_parts, tensor_parts
from tensortap._torch.sites import Sites

_KINDS = ("input", "act", "act_grad")


class _Hook:
    """A forward hook. In eager code it calls the extension; in a graph it leaves an operator.

    Like blocks share one graph, so what is traced must not depend on the module's name.
    """

    def __init__(self, hooks: "ModuleHooks") -> None:
        self.native = hooks.native
        self.handle = operators.new_handle(hooks)
        # What is compiled in, for a lone tensor and for parts.
        self.lone_value = self.part_values = self.lone_gradient = self.part_gradients = False


class _InputHook(_Hook):
    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not is_dynamo_compiling():
            self.native.before(args, kwargs)
            return
        if compat.compiler.exporting():
            return
        for suffix, tensor in input_parts(args, kwargs):
            if self.part_values if suffix else self.lone_value:
                compiled.trace_input(self.handle, suffix, tensor)


class _OutputHook(_Hook):
    def __call__(self, module: nn.Module, args: object, output: object) -> None:
        if not is_dynamo_compiling():
            self.native.after(output)
            return
        if compat.compiler.exporting():
            return
        for suffix, tensor in tensor_parts(output):
            gradient = self.part_gradients if suffix else self.lone_gradient
            if gradient or (self.part_values if suffix else self.lone_value):
                compiled.trace_output(self.handle, suffix, tensor, gradient)


def _do_nothing(module: nn.Module, args: object) -> None:
    pass


def add_pre_hook(module: nn.Module, hook: Any, **options: bool) -> Callable[[], None]:
    """Puts it first, and returns what removes it. A scripted module's own method would refuse."""
    handle = nn.Module.register_forward_pre_hook(module, hook, **options)
    compat.modules.run_first(module, handle)
    return compat.modules.hide_from_copies(module, handle)


def add_hook(module: nn.Module, hook: Any, **options: bool) -> Callable[[], None]:
    handle = nn.Module.register_forward_hook(module, hook, **options)
    return compat.modules.hide_from_copies(module, handle)


class ModuleHooks:
    """One Recorder's hold on one module."""

    def __init__(self, sites: Sites, name: str, module: nn.Module) -> None:
        self.sites, self.name, self.module = sites, name, module
        self.native = _recorder_ext.ModuleSites(
            as_bytes(name),
            sites.get(f"input/{name}"),
            sites.pair(name),
            partial(sites.take_inputs, name),
            partial(sites.take_outputs, name),
        )
        calls.keep(self.native, sites, name, module)
        self._inputs: _InputHook | None = None
        self._outputs: _OutputHook | None = None
        self._hook_removers: list[Callable[[], None]] = []
        self._unfuse_remover: Callable[[], None] | None = None
        _recorder_ext.intercept(module, self.native)

    def is_due(self) -> bool:
        """Whether a listener that is due now could want a tensor of this module."""
        names = [f"{kind}/{self.name}" for kind in _KINDS]
        return any(
            self.sites.get(name).due_outputs()
            or self.sites.session.prefix_is_due(as_bytes(f"{name}:"))
            for name in names
        )

    def was_missed(self) -> bool:
        """Whether a listener selects the output of this module, which has weights and was never
        called. One without weights, such as a dropout that fused attention replaces, is no news."""
        if self.native.called or next(self.module.parameters(recurse=False), None) is None:
            return False
        is_container = inspect.getattr_static(self.module, "forward") is nn.Module.forward
        return not is_container and self._selected("act")[0]

    def use_hooks(self, *, always: bool = False) -> None:
        """Hooks what a listener could want at any step. Nothing is taken back later, since each
        change compiles the model again."""
        _recorder_ext.stop_intercepting(self.module, self.native)
        inputs, outputs, gradients = (self._selected(kind) for kind in _KINDS)
        if self._inputs is None and (always or any(inputs)):
            self._inputs = _InputHook(self)
            remove = add_pre_hook(self.module, self._inputs, with_kwargs=True)
            self._hook_removers.append(remove)
        if self._outputs is None and (always or any(outputs) or any(gradients)):
            self._outputs = _OutputHook(self)
            self._hook_removers.append(add_hook(self.module, self._outputs))
        for hook, values in ((self._inputs, inputs), (self._outputs, outputs)):
            if hook is not None:
                hook.lone_value |= values[0]
                hook.part_values |= values[1]
        if self._outputs is not None:
            self._outputs.lone_gradient |= gradients[0]
            self._outputs.part_gradients |= gradients[1]

    def unfuse(self, unfused: bool) -> None:
        """A TransformerEncoderLayer in eval calls its submodules only if it finds a hook."""
        if unfused and self._unfuse_remover is None:
            self._unfuse_remover = add_pre_hook(self.module, _do_nothing)
        elif not unfused and self._unfuse_remover is not None:
            self._unfuse_remover()
            self._unfuse_remover = None

    def remove(self) -> None:
        _recorder_ext.stop_intercepting(self.module, self.native)
        self.unfuse(False)
        while self._hook_removers:
            self._hook_removers.pop()()
        for hook in (self._inputs, self._outputs):
            if hook is not None:
                operators.forget_handle(hook.handle)

    def _selected(self, kind: str) -> tuple[bool, bool]:
        name, sites = f"{kind}/{self.name}", self.sites
        return sites.get(name).selected(), sites.session.prefix_is_selected(as_bytes(f"{name}:"))


for _hook in (_InputHook.__call__, _OutputHook.__call__, _do_nothing):
    compat.compiler.never_compile_alone(_hook.__code__)
