"""Takes modules' inputs and outputs, through the Interceptor or through forward hooks."""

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
from tensortap._torch.eager.entries import EntryModule, is_container
from tensortap._torch.eager.input_gradients import InputGradients
from tensortap._torch.parts import input_parts, tensor_parts
from tensortap._torch.sites import Sites

_KINDS = ("input", "act", "act_grad", "input_grad")


class _Hook:
    """A forward hook. In eager code it calls the extension; in a graph it leaves an operator.

    Identical blocks reuse one graph, so what is traced must not depend on the module's name.
    """

    def __init__(self, hooks: "ModuleHooks", *, entering: bool) -> None:
        self.native = hooks.native
        self.handle = operators.new_handle(hooks)
        # What is compiled in, for a lone tensor and for parts.
        self.lone_value = self.part_values = self.lone_gradient = self.part_gradients = False
        self.tell_watcher = partial(hooks.native.tell_watcher, entering, hooks.module)
        self.tells_in_eager = self.tells_in_graph = False


class _InputHook(_Hook):
    #: The suffixes of the inputs that are a listener's mask, which go first.
    masks: tuple[str, ...] = ()

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not is_dynamo_compiling():
            if self.tells_in_eager:
                self.tell_watcher()
            self.native.before(args, kwargs)
            return
        if compat.compiler.exporting():
            return
        if self.tells_in_graph:
            operators.boundary(self.handle, True)
        parts = input_parts(args, kwargs)
        if self.masks:
            compiled.trace_input(self.handle, operators.CALL_BEGINS, self.handle)
            for suffix, tensor in parts:
                if suffix in self.masks:
                    compiled.trace_input(self.handle, suffix, tensor)
            for suffix, tensor in parts:
                if suffix not in self.masks:
                    compiled.trace_input(self.handle, operators.LENGTH_OF + suffix, tensor)
        for suffix, tensor in parts:
            if (self.part_gradients if suffix else self.lone_gradient) and tensor.requires_grad:
                compiled.trace_input_gradient(self.handle, suffix)
            if suffix not in self.masks and (self.part_values if suffix else self.lone_value):
                compiled.trace_input(self.handle, suffix, tensor)


class _OutputHook(_Hook):
    def __call__(self, module: nn.Module, args: object, output: object) -> None:
        if not is_dynamo_compiling():
            self.native.after(output)
            if self.tells_in_eager:
                self.tell_watcher()
            return
        if compat.compiler.exporting():
            return
        for suffix, tensor in tensor_parts(output):
            gradient = self.part_gradients if suffix else self.lone_gradient
            if gradient or (self.part_values if suffix else self.lone_value):
                compiled.trace_output(self.handle, suffix, tensor, gradient)
        if self.tells_in_graph:
            operators.boundary(self.handle, False)


def _do_nothing(module: nn.Module, args: object) -> None:
    pass


def add_pre_hook(module: nn.Module, hook: Any, **options: bool) -> Callable[[], None]:
    """Keeps it before the user's, and returns what removes it. A scripted module's own method would
    refuse."""
    return compat.hooks.adopt(module, nn.Module.register_forward_pre_hook(module, hook, **options))


def add_hook(module: nn.Module, hook: Any, **options: bool) -> Callable[[], None]:
    """Keeps it after the user's."""
    return compat.hooks.adopt(module, nn.Module.register_forward_hook(module, hook, **options))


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
        input_gradients = InputGradients(sites, name)
        self.native.keep_input_gradients(input_gradients.before, input_gradients.after)
        self._entry: EntryModule | None = None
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
        return not is_container(self.module) and self._selected("act")[0]

    def make_entry(self, entry: EntryModule, calls: _recorder_ext.OutermostCalls) -> None:
        self._entry, self.native.watched = entry, calls

    def use_hooks(self, *, every_entry: bool) -> None:
        """Hooks what a listener could want at any step. Nothing is taken back later, since each
        change compiles the model again."""
        _recorder_ext.stop_intercepting(self.module, self.native)
        inputs, outputs, gradients, input_gradients = (self._selected(kind) for kind in _KINDS)
        # A part's call in a graph is nearly always inside its model's, and needs no operators.
        entry = self._entry
        in_graph = entry is not None and (entry.is_whole or not entry.holders)
        in_eager = in_graph or (entry is not None and (every_entry or entry.is_main_part))
        both = in_eager or any(input_gradients)
        if self._inputs is None and (both or any(inputs)):
            self._inputs = _InputHook(self, entering=True)
            self._hook_removers.append(add_pre_hook(self.module, self._inputs, with_kwargs=True))
        if self._outputs is None and (both or any(outputs) or any(gradients)):
            self._outputs = _OutputHook(self, entering=False)
            self._hook_removers.append(add_hook(self.module, self._outputs))
        for hook, values, their_gradients in (
            (self._inputs, inputs, input_gradients),
            (self._outputs, outputs, gradients),
        ):
            if hook is not None:
                hook.lone_value |= values[0]
                hook.part_values |= values[1]
                hook.lone_gradient |= their_gradients[0]
                hook.part_gradients |= their_gradients[1]
                hook.tells_in_eager |= in_eager
                hook.tells_in_graph |= in_graph

        if self._inputs is not None:
            own = f"input/{self.name}"
            self._inputs.masks = tuple(
                mask.removeprefix(own)
                for mask in self.sites.session.mask_names()
                if mask == own or mask.startswith(f"{own}:")
            )

    def unfuse(self, unfused: bool) -> None:
        """A TransformerEncoderLayer in eval calls its submodules only if it finds a hook."""
        if unfused and self._unfuse_remover is None:
            self._unfuse_remover = add_pre_hook(self.module, _do_nothing)
        elif not unfused and self._unfuse_remover is not None:
            self._unfuse_remover()
            self._unfuse_remover = None

    def remove(self) -> None:
        _recorder_ext.stop_intercepting(self.module, self.native)
        self.native.watched = None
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
