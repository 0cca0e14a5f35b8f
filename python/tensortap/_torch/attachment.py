"""One model under one Recorder: keeps its hooks in line with the model and with what is due."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.amp import GradScaler
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from tensortap._capture import predicates
from tensortap._capture.arguments import wrong_type
from tensortap._capture.recording import Recording
from tensortap._errors import BadValueError
from tensortap._torch import compat
from tensortap._torch.eager.modules import ModuleHooks
from tensortap._torch.eager.routing import router
from tensortap._torch.sites import Sites, sites_of
from tensortap._torch.state.model_state import ModelState
from tensortap._torch.structure import Structure, unwrap


def _innermost(optimizer: object) -> Optimizer:
    # Accelerate's and Lightning's wrappers leave the update to the optimizer inside.
    while isinstance(inner := getattr(optimizer, "optimizer", optimizer), Optimizer):
        if inner is optimizer:
            return inner
        optimizer = inner
    raise wrong_type("optimizer", "a torch.optim.Optimizer or a list of them", optimizer)


def checked(
    model: object, optimizer: object, scaler: object
) -> tuple[nn.Module, list[Optimizer], GradScaler | None]:
    """The arguments of `attach`, or a TypeError."""
    if not isinstance(model, nn.Module):
        raise wrong_type("model", "a torch.nn.Module", model)
    if scaler is not None and not isinstance(scaler, GradScaler):
        raise wrong_type("scaler", "a torch.amp.GradScaler", scaler)
    given = optimizer if isinstance(optimizer, Iterable) else [optimizer]
    optimizers = [_innermost(each) for each in given if each is not None]
    return model, optimizers, scaler if scaler is not None and scaler.is_enabled() else None


def optimizer_hook(sites: Sites, action: Callable[[Optimizer, bool], None]) -> Callable[..., None]:
    """`action` is told whether `step` was given a closure."""
    run = partial(sites.session.shield, action)
    outside_graph = torch.compiler.disable(lambda *given: run(*given))  # type: ignore[no-untyped-call]

    def hook(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with_closure = callable(args[1] if len(args) > 1 else kwargs.get("closure"))
        if is_dynamo_compiling():
            outside_graph(optimizer, with_closure)
        else:
            run(optimizer, with_closure)

    compat.compiler.never_compile_alone(hook.__code__)
    return hook


class Attachment:
    def __init__(self, sites: Sites, model: nn.Module) -> None:
        self.sites = sites
        self.root = unwrap(model)
        self._model, self._session = model, sites.session
        self._structure = Structure(model, "")
        self.state = ModelState(sites, self._structure)
        self._modules: dict[str, ModuleHooks] = {}
        self._handles: list[RemovableHandle] = []
        self._selection: tuple[int, bool] | None = None
        self._hooks_current = False
        self._modes: set[str] = set()
        self._depth = 0
        self._discovered = self._updated_outside_steps = False
        self._update_modules()
        self._reroute = partial(self._session.shield, self._refresh)
        predicates.parameter_lookups.append(self.parameter)
        router.join(self._reroute)
        self._refresh()

    def holds(self, model: nn.Module) -> bool:
        return unwrap(model) is self.root

    def parameter(self, name: str) -> torch.Tensor | None:
        return self._structure.parameters.get(name)

    def add(self, optimizers: list[Optimizer], scaler: GradScaler | None) -> None:
        if scaler is not None:
            self.state.use_scaler(scaler)
        for optimizer in optimizers:
            if not any(optimizer is known for known in self.state.optimizers):
                before = optimizer_hook(self.sites, self.before_update)
                after = optimizer_hook(
                    self.sites, lambda updated, _: self.state.after_update(updated)
                )
                self._handles.append(optimizer.register_step_pre_hook(before))
                self._handles.append(optimizer.register_step_post_hook(after))
                self.state.add_optimizer(optimizer)

    def hook_entry(self, module: nn.Module) -> None:
        """For when a step can begin inside a module's call, which is too late to intercept it."""
        for hooks in self._modules.values():
            if hooks.module is module:
                hooks.use_hooks(always=True)

    def begin_step(self, number: int, mode: str) -> None:
        self._depth += 1
        self.state.begin_step(number, mode)
        router.check()
        if mode not in self._modes:  # which may have listeners of its own
            self._modes.add(mode)
            self._hooks_current = False
        self._refresh()

    def end_step(self) -> None:
        if self._session.any_due():
            self._session.shield(self._refresh)  # the step must end whatever happens here
        self._depth -= 1
        self.state.end_step()
        if not self._discovered and self._session.is_discovery_step():
            self._report_missed_modules()

    def suspend_step(self) -> None:
        """Before a step begins inside this one."""
        self.state.suspend_step()

    def resume_step(self) -> None:
        """After a step that was nested in this one."""
        self._refresh()

    def settings_changed(self) -> None:
        self._hooks_current = False
        self._refresh()

    def detach(self) -> None:
        predicates.parameter_lookups.remove(self.parameter)
        router.leave(self._reroute)
        for hooks in self._modules.values():
            hooks.remove()
        for handle in self._handles:
            handle.remove()
        self.state.detach()
        if self._updated_outside_steps and not self._modes:
            self._session.warn_once(
                "no step",
                "The model was trained, but never inside a step, so none of it was captured. Put "
                "each iteration inside `with recorder.step(n):`, or use tensortap.watch.",
            )

    def before_update(self, optimizer: Optimizer, with_closure: bool) -> None:
        if self._session.any_due():
            self._refresh()
            self.state.before_update(optimizer, with_closure)
        elif not self._depth:
            self._updated_outside_steps = True

    def _refresh(self) -> None:
        session = self._session
        if (router.by_hooks or session.any_due()) and self._structure.changed():
            self._structure = Structure(self._model, "", self._structure)
            self._update_modules()
            self._selection, self._hooks_current = None, False
        selection = session.selection_token(), session.is_discovery_step()
        if self._structure.replicated and not router.by_hooks and selection != self._selection:
            self._hooks_current = False  # `tensortap set` or `peek` may have selected more
        if not self._hooks_current and (router.by_hooks or self._structure.replicated):
            self._hooks_current = True
            if router.by_hooks:
                session.note_compiled()
            for hooks in self._modules.values():
                hooks.use_hooks()
        if self._depth and selection != self._selection:
            self._selection = selection
            self.state.select(self._structure)
            for layer, inside in self._fused_layers:
                layer.unfuse(not router.by_hooks and any(hooks.is_due() for hooks in inside))

    def _report_missed_modules(self) -> None:
        self._discovered = any(hooks.native.called for hooks in self._modules.values())
        missed = [name for name, hooks in self._modules.items() if hooks.was_missed()]
        if self._discovered and missed:
            more = f" and {len(missed) - 5} more" if len(missed) > 5 else ""
            self._session.warn_once(
                "missed modules",
                "These selected modules were not called in the first step, so they have no act/* "
                f"there: {', '.join(map(repr, missed[:5]))}{more}. Where code uses a module's "
                "weights or its forward() directly, mark the result with tensortap.tap. To "
                "silence this, leave them out with a listener's exclude.",
            )

    def _update_modules(self) -> None:
        modules, old = self._structure.modules, self._modules
        for name in [name for name, hooks in old.items() if modules.get(name) is not hooks.module]:
            old.pop(name).remove()
        self._modules = {
            name: old.get(name) or ModuleHooks(self.sites, name, module)
            for name, module in modules.items()
        }
        by_module = {id(hooks.module): hooks for hooks in self._modules.values()}
        self._fused_layers: list[tuple[ModuleHooks, list[ModuleHooks]]] = []
        for hooks in self._modules.values():
            if isinstance(hooks.module, nn.TransformerEncoderLayer):
                inside = [id(module) for module in hooks.module.modules()][1:]
                self._fused_layers.append((hooks, [by_module[i] for i in inside if i in by_module]))


def attach(recording: Recording, model: object, optimizer: object, scaler: object) -> Attachment:
    recording.require_open()
    root, optimizers, grad_scaler = checked(model, optimizer, scaler)
    attachment = recording.model
    if not isinstance(attachment, Attachment):
        attachment = recording.model = Attachment(sites_of(recording), root)
        for step, mode in recording.steps:
            attachment.begin_step(step, mode)
    elif not attachment.holds(root):
        raise BadValueError(
            "This Recorder has a model already, and a second one's names would collide with "
            "it. Attach both at once: nn.ModuleDict({'student': a, 'teacher': b})."
        )
    attachment.add(optimizers, grad_scaler)
    return attachment
