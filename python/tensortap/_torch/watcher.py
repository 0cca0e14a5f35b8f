"""Finds the steps of a training loop that does not mark them."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from tensortap._capture.recording import Recording
from tensortap._torch import compat
from tensortap._torch.attachment import Attachment, optimizer_hook
from tensortap._torch.compile import operators
from tensortap._torch.eager.modules import add_hook, add_pre_hook


def _run_boundary(handle: Tensor, entering: bool) -> None:
    if (gate := operators.handle_owner(handle)) is not None:
        gate.enter() if entering else gate.leave()


_boundary = operators.operator("boundary(Tensor handle, bool entering) -> ()", _run_boundary)


class _Gate:
    """Where the calls of one model reach the Watcher."""

    def __init__(self, watcher: "Watcher", model: nn.Module) -> None:
        self.enter = partial(watcher.shield, watcher.enter, model)
        self.leave = partial(watcher.shield, watcher.leave)
        self.handle = operators.new_handle(self)


class _BoundaryHook:
    def __init__(self, gate: _Gate, *, entering: bool) -> None:
        self.action = gate.enter if entering else gate.leave
        self.handle, self.entering = gate.handle, entering

    def __call__(self, module: nn.Module, args: object, output: object = None) -> None:
        if compat.compiler.exporting():
            return
        if is_dynamo_compiling():
            _boundary(self.handle, self.entering)
        else:
            self.action()


compat.compiler.never_compile_alone(_BoundaryHook.__call__.__code__)


class Watcher:
    """A training step lasts from the model's call to the optimizer's update, or the last of several
    updates in a row. Calls in eval mode make a `validate` step, numbered by the steps so far, which
    lasts until training goes on.

    `entries` has a list for each model: itself, and the parts whose calls count as its own.
    """

    def __init__(
        self,
        recording: Recording,
        attachment: Attachment,
        optimizers: list[Optimizer],
        entries: list[list[nn.Module]] | None = None,
        first_step: int = 0,
    ) -> None:
        self.shield = recording.session.shield
        #: Where `log` stores between steps.
        self.last_step = self.next_step = first_step
        self._recording, self._attachment, self._state = recording, attachment, attachment.state
        self._modes: list[str] = []  # of the steps that this has begun
        self._optimizers = len(optimizers)
        self._updated_by: set[int] = set()  # in this step
        self._called = False  # in this step
        self._scaler_checks: object = None
        self._removers: list[Callable[[], object]] = []

        entries = entries or [[attachment.root]]
        self._first_model = entries[0][0]
        for modules in entries:
            gate = _Gate(self, modules[0])
            self._removers.append(partial(operators.forget_handle, gate.handle))
            for module in modules:
                attachment.hook_entry(module)
                self._removers.append(add_pre_hook(module, _BoundaryHook(gate, entering=True)))
                if optimizers or module is modules[0]:  # else a part's return would end the step
                    self._removers.append(add_hook(module, _BoundaryHook(gate, entering=False)))
        for index, optimizer in enumerate(optimizers):
            before = optimizer_hook(attachment.sites, self._before_update)
            after = optimizer_hook(attachment.sites, partial(self._updated, index))
            self._removers.append(optimizer.register_step_pre_hook(before).remove)
            self._removers.append(optimizer.register_step_post_hook(after).remove)

    def detach(self) -> None:
        """Ends its steps too."""
        if self._updated_by:
            self._finish()
        while self._modes:
            self._end()
        for remove in self._removers:
            remove()

    def ensure_step(self) -> None:
        """For an operator that a compiled graph runs before the one that marks the call."""
        if self._optimizers and (self._updated_by or not self._modes):
            self.shield(self.enter, self._first_model)

    def enter(self, model: nn.Module) -> None:
        if compat.autograd.graph_task_id() != -1 or self._user_has_a_step():
            return
        # After an overflow the scaler skips the update, and with it the optimizer's hooks.
        skipped = compat.scalers.scaler_checks(self._state.scaler) is not self._scaler_checks
        if self._updated_by or ("train" in self._modes and skipped):
            self._finish()
        self._called = True
        mode = "train" if model.training else "validate"
        if self._modes and self._modes[-1] == "validate" and mode == "train":
            self._end()
        if not self._modes or self._modes[-1] != mode:
            self._begin(mode)

    def leave(self) -> None:
        if compat.autograd.graph_task_id() != -1 or self._user_has_a_step():
            return
        if not self._optimizers:
            self._finish()
        elif len(self._modes) == 2:  # the training step's backward may still come
            self._end()

    def _before_update(self, optimizer: Optimizer, with_closure: bool) -> None:
        # The closure will call the model, but the parameters are taken here, inside the step.
        if with_closure and self._first_model.training and not self._user_has_a_step():
            self.enter(self._first_model)
            self._attachment.before_update(optimizer, with_closure)

    def _updated(self, index: int, optimizer: Optimizer, with_closure: bool) -> None:
        if self._user_has_a_step():
            return
        called, again = self._called, index in self._updated_by
        self._updated_by.add(index)
        if not again and len(self._updated_by) < self._optimizers:
            return  # another update may follow, and otherwise the next call ends the step
        self._finish()
        if not called:
            self._recording.session.warn_once(
                "model not called",
                "The optimizer took a step, but the watched model itself was not called. That "
                "step is missing, and from now on a step begins right after each update. To mark "
                "steps exactly, use a Recorder and its step().",
            )
            self._begin("train")

    def _user_has_a_step(self) -> bool:
        return len(self._recording.steps) != len(self._modes)

    def _begin(self, mode: str) -> None:
        self._modes.append(mode)
        self.last_step = self.next_step
        self._scaler_checks = compat.scalers.scaler_checks(self._state.scaler)
        self._recording.begin_step(self.next_step, mode)

    def _end(self) -> None:
        self._modes.pop()
        self._recording.end_step()

    def _finish(self) -> None:
        while self._modes:
            self._end()
        self.next_step += 1
        self._called = False
        self._updated_by.clear()
