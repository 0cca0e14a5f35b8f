"""One model under one Recorder: keeps its hooks in line with the model and with what is due."""

import json
from contextlib import ExitStack
from functools import partial

import torch
from torch import nn
from torch.amp import GradScaler

from tensortap._capture import predicates
from tensortap._capture.arguments import wrong_type
from tensortap._capture.recording import Recording
from tensortap._errors import BadValueError
from tensortap._recorder_ext import OutermostCalls
from tensortap._torch import compat
from tensortap._torch.eager.entries import EntryModule, entry_modules
from tensortap._torch.eager.modules import ModuleHooks
from tensortap._torch.eager.routing import router
from tensortap._torch.operators.tracer import Tracer
from tensortap._torch.sites import sites_of
from tensortap._torch.state.model_state import ModelState
from tensortap._torch.steps import optimizers
from tensortap._torch.steps.training import Training
from tensortap._torch.structure import Structure, unwrap

#: The modes of the steps that tensortap begins by itself.
_OWN_MODES = {"train", "validate", "test", "predict"}


def checked(
    model: object, optimizer: object, scaler: object
) -> tuple[nn.Module, list[object], GradScaler | None]:
    """The arguments of `attach`, or a TypeError."""
    if not isinstance(model, nn.Module):
        raise wrong_type("model", "a torch.nn.Module", model)
    if scaler is not None and not isinstance(scaler, GradScaler):
        raise wrong_type("scaler", "a torch.amp.GradScaler", scaler)
    given = optimizers.as_list(optimizer)
    for each in given:
        if not optimizers.innermost(each):
            raise wrong_type("optimizer", "a torch.optim.Optimizer or a list of them", each)
    return model, given, scaler if scaler is not None and scaler.is_enabled() else None


class Attachment:
    def __init__(self, recording: Recording, model: nn.Module) -> None:
        self.sites = sites = sites_of(recording)
        self.root = unwrap(model)
        self.model, self._session = model, sites.session
        self._structure = Structure(model, "")
        self.state = ModelState(sites, self._structure)
        self._modules: dict[str, ModuleHooks] = {}
        self._tracer = Tracer(sites)
        #: By id. Empty unless the model's calls begin its steps.
        self.entries: dict[int, EntryModule] = {}
        self._outermost_calls: OutermostCalls | None = None
        self._every_entry_hooked = False
        self._selection: tuple[int, bool] | None = None
        self._hooks_current = False
        self._modes: set[str] = set()
        self._depth = 0
        #: A step with nothing due that follows another such is only noted, until that changes.
        self._idle_step: tuple[int, str] | None = None
        self._idle_selection: tuple[int, str] | None = None
        self._discovered = self._modes_checked = False
        self._reroute = partial(self._session.shield, self._refresh)
        with ExitStack() as undo:
            undo.callback(self.state.detach)
            self.training = Training(recording, model, self.state, self._refresh)
            undo.callback(self.training.detach)
            undo.callback(self._remove_hooks)
            self._update_modules()
            predicates.parameter_lookups.append(self.parameter)
            undo.callback(predicates.parameter_lookups.remove, self.parameter)
            router.join(self._reroute)
            undo.callback(router.leave, self._reroute)
            self._refresh()
            self._undo = undo.pop_all()

    def holds(self, model: nn.Module) -> bool:
        return unwrap(model) is self.root

    def parameter(self, name: str) -> torch.Tensor | None:
        return self._structure.parameters.get(name)

    def first_step(self) -> int | None:
        return self.training.first_step()

    def watch(self, calls: OutermostCalls) -> None:
        """Has `calls` told of the calls of the model and its parts."""
        self._outermost_calls = calls
        self._update_modules()
        self.settings_changed()

    def hook_every_entry(self) -> None:
        """Where modules need forward hooks, only those near the root get them unless asked."""
        self._every_entry_hooked = True
        self.settings_changed()

    def evaluation_begins(self) -> None:
        """Averaged weights are swapped in for an evaluation, and out before its step ends."""
        self.state.take_state()
        if not self._modes_checked:
            self._modes_checked = True
            self._report_unused_modes()

    def begin_step(self, number: int, mode: str) -> None:
        if not self._depth and not self._session.any_due():
            if (selection := (self._session.selection_token(), mode)) == self._idle_selection:
                self._idle_step = number, mode
                return
            self._idle_selection = selection
        self._follow_step(number, mode)

    def _wake(self) -> None:
        if (step := self._idle_step) is not None:
            self._idle_step = None
            self._follow_step(*step)

    def _follow_step(self, number: int, mode: str) -> None:
        self._depth += 1
        self.state.begin_step(number, mode)
        router.check()
        if mode not in self._modes:  # which may have listeners of its own
            self._modes.add(mode)
            self._hooks_current = False
        self._refresh()

    def end_step(self) -> None:
        if self._idle_step is not None:
            self._idle_step = None
            return
        if self._session.any_due():
            self._session.shield(self._refresh)  # the step must end whatever happens here
        self._depth -= 1
        self._session.shield(self._tracer.end_step, not self._depth)
        self.state.end_step()
        if not self._discovered and self._session.is_discovery_step():
            self._report_missed_modules()

    def suspend_step(self) -> None:
        """Before a step begins inside this one."""
        self._wake()
        self.state.suspend_step()
        self._tracer.suspend_step()

    def resume_step(self) -> None:
        """After a step that was nested in this one."""
        self._refresh()

    def settings_changed(self) -> None:
        self._hooks_current = False
        self._wake()
        self._refresh()

    def detach(self) -> None:
        self._undo.close()

    def _remove_hooks(self) -> None:
        self._tracer.remove()
        for hooks in self._modules.values():
            hooks.remove()

    def _refresh(self) -> None:
        session = self._session
        if (router.by_hooks or session.any_due()) and self._structure.changed():
            self._structure = Structure(self.model, "", self._structure)
            self._update_modules()
            self.training.updates.forget_others()
            self._selection, self._hooks_current = None, False
        selection = session.selection_token(), session.is_discovery_step()
        if self._structure.replicated and not router.by_hooks and selection != self._selection:
            self._hooks_current = False  # `tensortap set` or `peek` may have selected more
        # A hook that is added during a call, as its step begins, would miss that call.
        hooks_begin_steps = router.by_hooks and self._outermost_calls is not None
        if not self._hooks_current and (router.by_hooks or self._structure.replicated):
            self._hooks_current = True
            if router.by_hooks:
                session.note_compiled()
            for hooks in self._modules.values():
                hooks.use_hooks(every_entry=self._every_entry_hooked)
            if hooks_begin_steps:
                self._tracer.select(self._structure, at_every_step=True)
        if self._depth and selection != self._selection:
            self._selection = selection
            self.state.select(self._structure)
            self._tracer.select(self._structure, at_every_step=hooks_begin_steps)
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

    def _report_unused_modes(self) -> None:
        named = set(json.loads(self._session.get(b"modes")))
        for listener in json.loads(self._session.get(b"listeners")):
            named.update(listener.get("modes", ()))
        if unused := sorted(named - self._modes - _OWN_MODES):
            self._session.warn_once(
                "unused modes",
                f"A listener or a setting is for the mode {unused[0]!r}, which no step has had. An "
                "evaluation has the mode 'validate' here, so give that instead.",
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
        if self._outermost_calls is not None:
            self.entries = entry_modules(self.root)
            for key, entry in self.entries.items():
                if key in by_module:
                    by_module[key].make_entry(entry, self._outermost_calls)
        self._fused_layers: list[tuple[ModuleHooks, list[ModuleHooks]]] = []
        for hooks in self._modules.values():
            if isinstance(hooks.module, nn.TransformerEncoderLayer):
                inside = [id(module) for module in hooks.module.modules()][1:]
                self._fused_layers.append((hooks, [by_module[i] for i in inside if i in by_module]))


def attach(recording: Recording, model: object, optimizer: object, scaler: object) -> Attachment:
    recording.require_open()
    root, given, grad_scaler = checked(model, optimizer, scaler)
    attachment = recording.model
    if not isinstance(attachment, Attachment):
        attachment = recording.model = Attachment(recording, root)
        for name, lost in compat.lookup.missing.items():
            message = f"PyTorch {torch.__version__} has no torch.{name}, so {lost}."
            recording.session.warn_once(name, f"{message} A newer tensortap may know this version.")
        for step, mode in recording.steps:
            attachment.begin_step(step, mode)
    elif not attachment.holds(root):
        raise BadValueError(
            "This Recorder has a model already, and a second one's names would collide with "
            "it. Attach both at once: nn.ModuleDict({'student': a, 'teacher': b})."
        )
    for each in given:
        attachment.training.updates.add(each)
    if grad_scaler is not None:
        attachment.training.use_scaler(grad_scaler)
    return attachment
