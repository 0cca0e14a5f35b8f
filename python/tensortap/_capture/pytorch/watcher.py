"""Finds the steps of a training loop that does not mark them."""

from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from tensortap._capture.pytorch import operators, private
from tensortap._capture.pytorch.attachment import Attachment, optimizer_hook
from tensortap._capture.pytorch.modules import add_hook, add_pre_hook

if TYPE_CHECKING:
    from tensortap._capture.recorder import Recorder


def _run_boundary(site: Tensor, entering: bool) -> None:
    if (watcher := operators.site_owner(site)) is not None:
        watcher.shield(watcher.enter if entering else watcher.leave)


_boundary = operators.operator("boundary(Tensor site, bool entering) -> ()", _run_boundary)


class _BoundaryHook:
    def __init__(self, watcher: "Watcher", site: Tensor, *, entering: bool) -> None:
        self.shield, self.action = watcher.shield, watcher.enter if entering else watcher.leave
        self.site, self.entering = site, entering

    def __call__(self, module: nn.Module, args: object, output: object = None) -> None:
        if is_dynamo_compiling():
            _boundary(self.site, self.entering)
        else:
            self.shield(self.action)


private.never_compile_alone(_BoundaryHook.__call__.__code__)


class Watcher:
    """A training step lasts from the model's call to the last optimizer's update. Calls in eval
    mode make a `validate` step, numbered by the updates so far, which lasts until training goes on.
    """

    def __init__(
        self, recorder: "Recorder", attachment: Attachment, optimizers: list[Optimizer]
    ) -> None:
        self.shield = recorder._session.shield
        #: Where `log` stores between steps.
        self.last_step = 0
        self._recorder, self._root, self._state = recorder, attachment.root, attachment.state
        self._next_step = 0
        self._modes: list[str] = []  # of the steps that this has begun
        self._counts_calls = not optimizers
        self._called = False  # since the last update, or to its end where calls are counted
        self._scaler_checks: object = None

        self._site = operators.new_site(self)
        attachment.hook_root()
        enter = _BoundaryHook(self, self._site, entering=True)
        leave = _BoundaryHook(self, self._site, entering=False)
        self._removers = [
            add_pre_hook(self._root, enter),
            add_hook(self._root, leave),
        ]
        if optimizers:
            updated = optimizer_hook(attachment.places, self._updated)
            self._removers.append(optimizers[-1].register_step_post_hook(updated).remove)

    def detach(self) -> None:
        operators.forget_site(self._site)
        for remove in self._removers:
            remove()

    def ensure_step(self) -> None:
        """For an operator that a compiled graph runs before the one that marks the call."""
        if not self._modes and not self._counts_calls:
            self.shield(self.enter)

    def enter(self) -> None:
        if private.graph_task_id() != -1 or self._user_has_a_step():
            return
        # After an overflow the scaler skips the update, and with it the optimizer's hooks.
        skipped = private.scaler_checks(self._state.scaler) is not self._scaler_checks
        if "train" in self._modes and skipped:
            self._finish()
        self._called = True
        mode = "train" if self._root.training else "validate"
        if self._modes and self._modes[-1] == "validate" and mode == "train":
            self._end()
        if not self._modes or self._modes[-1] != mode:
            self._begin(mode)

    def leave(self) -> None:
        if private.graph_task_id() != -1 or self._user_has_a_step():
            return
        if self._counts_calls:
            self._finish()
        elif len(self._modes) == 2:  # the training step's backward may still come
            self._end()

    def _updated(self) -> None:
        if self._user_has_a_step():
            return
        called, self._called = self._called, False
        self._finish()
        if not called:
            self._recorder._session.warn_once(
                "model not called",
                "The optimizer took a step, but the watched model itself was not called. That "
                "step is missing, and from now on a step begins right after each update. To mark "
                "steps exactly, use a Recorder and its step().",
            )
            self._begin("train")

    def _user_has_a_step(self) -> bool:
        return len(self._recorder._steps) != len(self._modes)

    def _begin(self, mode: str) -> None:
        self._modes.append(mode)
        self.last_step = self._next_step
        self._scaler_checks = private.scaler_checks(self._state.scaler)
        self._recorder._begin_step(self._next_step, mode)

    def _end(self) -> None:
        self._modes.pop()
        self._recorder._end_step()

    def _finish(self) -> None:
        while self._modes:
            self._end()
        self._next_step += 1
