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

from tensortap._capture.arguments import wrong_type
from tensortap._torch import compat
from tensortap._torch.eager.modules import Tap
from tensortap._torch.eager.routing import router
from tensortap._torch.places import Places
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


def optimizer_hook(places: Places, action: Callable[[bool], None]) -> Callable[..., None]:
    """`action` is told whether `step` was given a closure."""
    run = partial(places.session.shield, action)
    outside_graph = torch.compiler.disable(lambda closure: run(closure))  # type: ignore[no-untyped-call]

    def hook(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with_closure = callable(args[1] if len(args) > 1 else kwargs.get("closure"))
        if is_dynamo_compiling():
            outside_graph(with_closure)
        else:
            run(with_closure)

    compat.compiler.never_compile_alone(hook.__code__)
    return hook


class Attachment:
    def __init__(self, places: Places, model: nn.Module, prefix: str) -> None:
        self.places = places
        self.root = unwrap(model)
        self._model, self._prefix, self._session = model, prefix, places.session
        self._structure = Structure(model, prefix)
        self.state = ModelState(places, self._structure)
        self._taps: dict[str, Tap] = {}
        self._handles: list[RemovableHandle] = []
        self._selection: tuple[int, bool] | None = None
        self._hooks_current = False
        self._modes: set[str] = set()
        self._depth = 0
        self._surveyed = self._updated_outside_steps = False
        self._update_taps()
        self._reroute = partial(self._session.shield, self._refresh)
        router.join(self._reroute)
        self._refresh()

    def holds(self, model: nn.Module) -> bool:
        return unwrap(model) is self.root

    def parameter(self, name: str) -> torch.Tensor | None:
        return self._structure.parameters.get(name)

    def add(self, optimizers: list[Optimizer], scaler: GradScaler | None) -> None:
        self.state.scaler = scaler or self.state.scaler
        for optimizer in optimizers:
            if not any(optimizer is known for known in self.state.optimizers):
                self.state.optimizers.append(optimizer)
                before = optimizer_hook(self.places, self.before_update)
                after = optimizer_hook(self.places, lambda _: self.state.after_update())
                self._handles.append(optimizer.register_step_pre_hook(before))
                self._handles.append(optimizer.register_step_post_hook(after))

    def hook_entry(self, module: nn.Module) -> None:
        """For when a step can begin inside a module's call, which is too late to intercept it."""
        for tap in self._taps.values():
            if tap.module is module:
                tap.use_hooks(always=True)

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
        if not self._surveyed and self._session.surveying():
            self._report_missed_modules()

    def resume_step(self) -> None:
        """After a step that was nested in this one."""
        self._refresh()

    def settings_changed(self) -> None:
        self._hooks_current = False
        self._refresh()

    def detach(self) -> None:
        router.leave(self._reroute)
        for tap in self._taps.values():
            tap.remove()
        for handle in self._handles:
            handle.remove()
        self.state.detach()
        if self._updated_outside_steps and not self._modes:
            self._session.warn_once(
                "no step",
                "The model was trained, but never inside a step, so none of it was captured. Put "
                "each iteration inside `with recorder.step(n):`, or use tensortap.watch.",
            )

    def before_update(self, with_closure: bool) -> None:
        if self._session.any_due():
            self._refresh()
            if with_closure:
                self.state.before_closure()
            else:
                self.state.before_update()
        elif not self._depth:
            self._updated_outside_steps = True

    def _refresh(self) -> None:
        session = self._session
        if (router.by_hooks or session.any_due()) and self._structure.changed():
            self._structure = Structure(self._model, self._prefix, self._structure)
            self._update_taps()
            self._selection, self._hooks_current = None, False
        selection = session.selection_token(), session.surveying()
        if self._structure.replicated and not router.by_hooks and selection != self._selection:
            self._hooks_current = False  # `tensortap set` or `peek` may have selected more
        if not self._hooks_current and (router.by_hooks or self._structure.replicated):
            self._hooks_current = True
            if router.by_hooks:
                session.note_compiled()
            for tap in self._taps.values():
                tap.use_hooks()
        if self._depth and selection != self._selection:
            self._selection = selection
            self.state.select(self._structure)
            for layer, inside in self._fused_layers:
                layer.unfuse(not router.by_hooks and any(tap.is_wanted() for tap in inside))

    def _report_missed_modules(self) -> None:
        self._surveyed = any(tap.native.called for tap in self._taps.values())
        missed = [name for name, tap in self._taps.items() if tap.was_missed()]
        if self._surveyed and missed:
            more = f" and {len(missed) - 5} more" if len(missed) > 5 else ""
            self._session.warn_once(
                f"missed modules of {self._prefix}",
                "These selected modules were not called in the first step, so they have no act/* "
                f"there: {', '.join(map(repr, missed[:5]))}{more}. Where code uses a module's "
                "weights or its forward() directly, mark the result with tensortap.tap. To "
                "silence this, leave them out with a listener's exclude.",
            )

    def _update_taps(self) -> None:
        modules, old = self._structure.modules, self._taps
        for name in [name for name, tap in old.items() if modules.get(name) is not tap.module]:
            old.pop(name).remove()
        self._taps = {
            name: old.get(name) or Tap(self.places, name, module)
            for name, module in modules.items()
        }
        by_module = {id(tap.module): tap for tap in self._taps.values()}
        self._fused_layers: list[tuple[Tap, list[Tap]]] = []
        for tap in self._taps.values():
            if isinstance(tap.module, nn.TransformerEncoderLayer):
                inside = [id(module) for module in tap.module.modules()][1:]
                self._fused_layers.append((tap, [by_module[i] for i in inside if i in by_module]))
