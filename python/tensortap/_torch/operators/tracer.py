"""Hooks a model's modules on the steps where something inside their forward is wanted."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from tensortap._capture.arguments import as_bytes
from tensortap._torch import compat
from tensortap._torch.operators import attention
from tensortap._torch.operators.gradients import NodeOwner
from tensortap._torch.operators.outputs import OperatorOutputs
from tensortap._torch.operators.running import RunningCalls
from tensortap._torch.parts import input_parts, tensor_parts
from tensortap._torch.sites import Sites
from tensortap._torch.structure import Structure

_OP, _OP_GRAD, _ATTENTION = _PREFIXES = b"op/", b"op_grad/", b"attention/"

_tracer_numbers = count()
#: The Tracers whose hooks torch.compile has come upon.
_met_by_compiler: set[int] = set()


# So it runs while the graph is made, and is no part of it.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _note_compiler(tracer_number: int) -> bool:
    _met_by_compiler.add(tracer_number)
    return True


class _Hook:
    def __init__(self, tracer: "Tracer", action: Callable[..., None]) -> None:
        self.tracer_number = tracer.number
        self.run = partial(tracer.sites.session.shield, action)

    def __call__(self, module: nn.Module, first: object, second: object = None) -> None:
        if compat.compiler.exporting():
            return
        if is_dynamo_compiling():
            _note_compiler(self.tracer_number)
        else:
            self.run(first, second)


compat.compiler.never_compile_alone(_Hook.__call__.__code__)


class _TracedModule:
    def __init__(self, tracer: "Tracer", name: str, module: nn.Module) -> None:
        self._tracer, self._running, self._name = tracer, tracer.running, name
        self.module = module
        self._session = tracer.sites.session
        self._outputs = OperatorOutputs(tracer.sites, name)
        self._node_owner = NodeOwner(tracer.sites, name, self._follow_checkpoint)
        self._selection: tuple[int, bool] | None = None
        self._values = self._gradients = self._any_gradients = self._discovering = False
        self._attention: list[attention.Request] = []
        self._masks: list[str] = []

    def add_hooks(self) -> list[Callable[[], None]]:
        """The user's hooks run between an outer and an inner one, and so under no module. FSDP's
        handle memory that has no values yet."""
        pre, post = nn.Module.register_forward_pre_hook, nn.Module.register_forward_hook
        module, hook, adopt = self.module, partial(_Hook, self._tracer), compat.hooks.adopt
        return [
            adopt(module, pre(module, hook(self._begin_call))),
            adopt(module, pre(module, hook(self._begin_forward), with_kwargs=True), inner=True),
            adopt(module, post(module, hook(self._end_forward), always_call=True), inner=True),
            adopt(module, post(module, hook(self._end_call), always_call=True)),
        ]

    def observe(self, function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> None:
        if self._tracer.number in _met_by_compiler:
            return
        if self._attention and function in attention.FUNCTIONS:
            masks = self._running.masks
            self._tracer.attention.take(self._name, self._attention, masks, args, kwargs, result)
        if self._values:
            self._outputs.take(function, result, self._discovering)
        if self._gradients:
            self._running.nodes.hook_new_nodes(tensor for _, tensor in tensor_parts(result))

    def _select(self) -> None:
        session, own = self._session, f"input/{self._name}"
        selection = session.selection_token(), session.is_discovery_step()
        if selection == self._selection:
            return
        self._selection, self._discovering = selection, selection[1]

        def wanted(family: bytes, rest: str = "") -> bool:
            listed = self._discovering and session.prefix_is_selected(family)
            return listed or session.prefix_is_due(family + as_bytes(rest))

        self._values = wanted(_OP, f"{self._name}:")
        self._gradients, self._any_gradients = wanted(_OP_GRAD, f"{self._name}:"), wanted(_OP_GRAD)
        self._attention = session.attention_requests(as_bytes(self._name))
        self._masks = [mask for mask in session.mask_names() if mask.partition(":")[0] == own]

    def _begin_call(self, *_: object) -> None:
        self._running.begin_call(self)

    def _begin_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._session.any_due():
            return
        self._select()
        if self._masks and compat.autograd.graph_task_id() == -1:
            inputs = {f"input/{self._name}{key}": each for key, each in input_parts(args, kwargs)}
            for mask in self._masks:
                self._running.masks.pop(mask, None)
                if mask in inputs:
                    self._running.masks[mask] = inputs[mask]
        self._tracer.has_sought_attention |= bool(self._attention)
        self._observe_forward()

    def _observe_forward(self) -> None:
        observer = self if self._values or self._gradients or self._attention else None
        self._running.begin_forward(self, observer, self._node_owner if self._gradients else None)

    def _end_forward(self, _: object, output: object) -> None:
        search = self._any_gradients and self._tracer.number not in _met_by_compiler
        parts = tensor_parts(output) if search else ()
        self._running.end_forward(self, [tensor for _, tensor in parts])

    def _end_call(self, *_: object) -> None:
        self._running.end_call(self)

    def _follow_checkpoint(self, node: Any) -> None:
        """A reentrant checkpoint makes its nodes in backward, outside this module's call."""

        def begin(_: object) -> None:
            self._running.begin_call(self)
            self._observe_forward()

        node.register_prehook(partial(self._session.shield, begin))
        node.register_hook(partial(self._session.shield, self._end_call))


class Tracer:
    """One Recorder's view inside one model."""

    def __init__(self, sites: Sites) -> None:
        self.sites, self.number = sites, next(_tracer_numbers)
        self.running = RunningCalls(sites.session)
        self.attention = attention.AttentionMeasures(sites)
        self.has_sought_attention = False
        self._structure: Structure | None = None
        self._modules: list[_TracedModule] = []
        self._hook_removers: list[Callable[[], None]] = []

    def select(self, structure: Structure, at_every_step: bool) -> None:
        """Adds or removes the hooks. Without them, a step pays nothing."""
        session = self.sites.session
        early = at_every_step or session.is_discovery_step()
        wanted = any(map(session.prefix_is_selected if early else session.prefix_is_due, _PREFIXES))
        if not wanted or compat.tensors.function_modes is None or self._is_compiled(structure):
            self.remove()
            return
        if structure is not self._structure:
            self.remove()
            self._structure = structure
            self._modules = [_TracedModule(self, *each) for each in structure.modules.items()]
        if not self._hook_removers:
            self._hook_removers = [each for module in self._modules for each in module.add_hooks()]

    def suspend_step(self) -> None:
        self.attention.store_pending()

    def end_step(self, outermost: bool) -> None:
        self.attention.store_pending()
        if outermost and self._hook_removers:
            self.running.unwind()
            self.running.masks.clear()
        if self.number in _met_by_compiler:
            self._warn_of_compiler()
            self.remove()
        elif self.has_sought_attention and not self.attention.found:
            self.sites.session.warn_once(
                "no attention",
                "An AttentionListener has nothing to measure: none of its modules has called "
                "torch.nn.functional.scaled_dot_product_attention. Its patterns must match the "
                "path of the innermost module that does, as in '*.self_attn'. In transformers, "
                "use attn_implementation='sdpa'.",
            )

    def remove(self) -> None:
        if self._hook_removers:
            self.running.unwind()
        while self._hook_removers:
            self._hook_removers.pop()()

    def _is_compiled(self, structure: Structure) -> bool:
        if self._hook_removers and structure is self._structure:
            return False  # the hooks will notice
        if any(map(compat.modules.is_compiled, (*structure.wrappers, *structure.modules.values()))):
            _met_by_compiler.add(self.number)
        return self.number in _met_by_compiler

    def _warn_of_compiler(self) -> None:
        self.sites.session.warn_once(
            "operators under torch.compile",
            "op/*, op_grad/* and an AttentionListener capture nothing of a model that "
            "torch.compile runs, whole or in part, because it fuses the operators away. Run "
            "without it to get them. Every other name is captured as usual.",
        )
