"""Steps that end with the optimizer's update."""

from collections.abc import Callable

import torch
from torch.optim import Optimizer

from tensortap._capture.recording import Recording
from tensortap._torch import compat
from tensortap._torch.attachment import Attachment
from tensortap._torch.compat import patches
from tensortap._torch.eager.entries import EntryModule
from tensortap._torch.steps.optimizers import parameters_of
from tensortap._torch.steps.watcher import Watcher


def _changes_nothing(optimizer: Optimizer) -> bool:
    """Distributed checkpointing makes such an update, to have a state to load into."""
    rates = [group.get("lr") for group in optimizer.param_groups]
    return all(rate is not None and rate == 0 for rate in rates)


def _first_with_gradient(optimizer: Optimizer) -> int:
    """That parameter's id."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:
                return id(parameter)
    return 0


class UpdateWatcher(Watcher):
    """A training step lasts from a call to the optimizer's update, or the last of several updates
    in a row. Calls in eval mode make a `validate` step, numbered by the steps so far."""

    def __init__(self, recording: Recording, attachment: Attachment, step: int | None) -> None:
        #: The latest step's, each as its optimizer and the first parameter that it changes.
        self._updates: set[tuple[int, int]] = set()
        self._update = 0, 0  # the one under way
        self._updated_parameters: set[int] = set()  # in the first step
        self._most_updates = 0  # in any earlier step
        self._last_mode = "train"
        self._scaler_checks: object = None
        self._unhook_backward: Callable[[], None] | None = None
        self._training = attachment.training
        super().__init__(recording, attachment, step)

    def count_anew(self) -> None:
        super().count_anew()
        if not self._modes:
            self._updates.clear()
            self._scaler_checks = None

    def ensure_step(self) -> None:
        trains_again = self._modes == ["validate"] and self.attachment.root.training
        if self._updates or not self._modes or (trains_again and not self._calls):
            self._session.shield(self._begin_unseen_call)

    def detach(self) -> None:
        super().detach()
        if self._unhook_backward is not None:
            self._unhook_backward()

    def before_update(self, optimizer: Optimizer, with_closure: bool) -> None:
        if self.user_has_a_step() or (not self._modes and _changes_nothing(optimizer)):
            return
        with self._lock:
            if with_closure and self.attachment.root.training:
                self._start("train")  # its call is still to come, but the parameters are taken now
            self._update = id(optimizer), _first_with_gradient(optimizer)
            if self._update in self._updates and not with_closure:
                self._advance()
            if self._updates:  # one more than there has been before
                self.be_in(self._last_mode)
            elif not self._modes:
                self.be_in("train")
                self._missed_the_call()
            self._step = self._current_step()  # before the optimizer's own count moves

    def after_update(self, optimizer: Optimizer) -> None:
        if self.user_has_a_step() or not self._modes:
            return
        with self._lock:
            self._updates.add(self._update)
            self._last_mode = self._modes[-1]
            if self._most_updates:
                is_last = len(self._updates) >= self._most_updates
            else:
                self._updated_parameters.update(map(id, parameters_of(optimizer)))
                trained = (p for p in self.attachment.root.parameters() if p.grad is not None)
                is_last = self._updated_parameters.issuperset(map(id, trained))
            # Otherwise the next call ends the step.
            if is_last and not self._calls and compat.autograd.graph_task_id() == -1:
                self._end_steps()

    def loss_scaled(self) -> None:
        if not self.user_has_a_step():
            self._scaler_checks = compat.scalers.scaler_checks(self._training.scaler)

    def _is_over(self) -> bool:
        return bool(self._updates) or self._scaler_skipped()

    def _scaler_skipped(self) -> bool:
        """After an overflow the scaler skips the update, and with it the optimizer's hooks."""
        checks = self._scaler_checks
        return checks is not None and checks is not compat.scalers.scaler_checks(
            self._training.scaler
        )

    def _advance(self) -> None:
        super()._advance()
        if not self._updates:
            self._training.note_count()
        self._most_updates = max(self._most_updates, len(self._updates))
        self._updates, self._updated_parameters, self._scaler_checks = set(), set(), None

    def _start(self, mode: str) -> None:
        if self._is_over():
            self._advance()
        self.be_in(mode)
        if mode == "train" and self._scaler_checks is None and self._training.scaler is not None:
            self.loss_scaled()  # a compiled function may do that unseen

    def _call_begins(self, entry: EntryModule, alone: bool) -> None:
        self._start(entry.mode(self.attachment.root))

    def _call_ends(self, entry: EntryModule) -> None:
        if len(self._modes) == 2:  # the training step's backward may still come
            self._end()

    def _begin_unseen_call(self) -> None:
        if compat.autograd.graph_task_id() == -1 and not self.user_has_a_step():
            with self._lock:
                self._start("train" if self.attachment.root.training else "validate")

    def _missed_the_call(self) -> None:
        if self._unhook_backward is not None:
            return
        self._session.warn_once(
            "model not called",
            "The optimizer took a step, but no call of the watched model or its parts was seen "
            f"before it, so step {self._current_step()} has no activations. From now on a backward "
            "pass begins a step too. To mark steps exactly, use a Recorder and its step().",
        )
        self.attachment.hook_every_entry()

        def beginning_a_step(backward: Callable[..., None]) -> Callable[..., None]:
            def begin_and_run(*args: object, **kwargs: object) -> None:
                self.ensure_step()
                backward(*args, **kwargs)

            return begin_and_run

        self._unhook_backward = patches.replace(torch.autograd, "backward", beginning_a_step)
