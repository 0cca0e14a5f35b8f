"""Finds the steps of a training loop that does not mark them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from torch import nn
from torch.optim import Optimizer

from tensortap._capture.recording import Recording
from tensortap._torch import compat
from tensortap._torch.attachment import Attachment
from tensortap._torch.eager.entries import EntryModule


class Watcher:
    """What both kinds share: they begin steps at the calls of the model or its parts, in the mode
    of each call, and stand aside inside a step of the user's own. Calls of several threads that
    overlap are in one step."""

    def __init__(self, recording: Recording, attachment: Attachment, step: int | None) -> None:
        self.attachment = attachment
        self.recording, self._session = recording, recording.session
        self._step = step  # None while the Recording is to be asked
        self._modes: list[str] = []  # of the steps that this has begun
        self._lock = threading.RLock()
        self._calls: dict[int, nn.Module] = {}  # under way, by thread
        self._native = self._session.outermost_calls(self)
        _watchers.add(self)
        recording.finder = self
        attachment.training.watcher = self
        attachment.watch(self._native)

    # What each kind decides

    def _is_over(self) -> bool:
        """Whether nothing more belongs to the latest step."""
        raise NotImplementedError

    def _call_begins(self, entry: EntryModule, alone: bool) -> None:
        raise NotImplementedError

    def _call_ends(self, entry: EntryModule) -> None:
        """For the last of overlapping calls."""
        raise NotImplementedError

    def _advance(self) -> None:
        self._end_steps()
        self._step = self._current_step() + 1

    # Calls

    def enter(self, module: nn.Module) -> None:
        thread, entry = threading.get_ident(), self.attachment.entries.get(id(module))
        # The root may be left over from a call that raised, which forward hooks do not hear of.
        if entry is None or (thread in self._calls and module is not self.attachment.root):
            return
        if compat.autograd.graph_task_id() != -1 or compat.compiler.exporting():
            return
        with self._lock:
            self._calls[thread] = module
            if self.user_has_a_step():
                return
            if len(self._calls) == 1:
                self._call_begins(entry, True)
                return
            self._native.changing_step = True
            try:
                self._call_begins(entry, False)
            finally:
                self._native.changing_step = False

    def leave(self, module: nn.Module) -> None:
        thread = threading.get_ident()
        if self._calls.get(thread) is not module or compat.autograd.graph_task_id() != -1:
            return
        with self._lock:
            del self._calls[thread]
            entry = self.attachment.entries.get(id(module))
            if entry is not None and not self._calls and not self.user_has_a_step():
                self._call_ends(entry)

    def await_step(self) -> None:
        with self._lock:
            pass

    # For the Recording

    def coming_step(self) -> int:
        """That of the model's next call, which what is logged now then has the mode of."""
        if self._is_over() or self.attachment.root.training:
            self.end_idle_steps()
        return self.step_to_resume_at()

    def end_idle_steps(self) -> None:
        """Ends those that are open only because nothing has said yet that they are over."""
        with self._lock:
            if self._calls or self.user_has_a_step():
                return
            if self._is_over() or self._modes == ["validate"]:
                self._end_steps()

    def count_anew(self) -> None:
        """After a training step of the user's own, whose number it then goes on from."""
        if not self._modes:
            self._step = None

    def ensure_step(self) -> None:
        """For an operator that a compiled graph runs before the one that marks the call."""

    def detach(self) -> None:
        self._end_steps()
        self._native.clear()

    def explain_empty_run(self) -> None:
        if self.recording.last_step is None:
            self._session.warn_once(
                "never called",
                "The watched model was never called, so nothing of it was captured. If a framework "
                "trains a copy or a rebuilt version of it, watch that one, or use `tensortap run`.",
            )

    def settled_step(self) -> int | None:
        return None if self._step is None else self.step_to_resume_at()

    def is_mid_step(self) -> bool:
        return "train" in self._modes and not self._is_over()

    # For the Training

    def step_to_resume_at(self) -> int:
        return self._current_step() + self._is_over()

    def before_update(self, optimizer: Optimizer, with_closure: bool) -> None:
        pass

    def after_update(self, optimizer: Optimizer) -> None:
        pass

    def loss_scaled(self) -> None:
        pass

    @contextmanager
    def unseen_call(self) -> Iterator[None]:
        """Around a call of the model that runs no hooks, unless it is part of one that does."""
        if threading.get_ident() in self._calls:
            yield
            return
        self.enter(self.attachment.root)
        try:
            yield
        finally:
            self.leave(self.attachment.root)

    def user_has_a_step(self) -> bool:
        return len(self.recording.steps) != len(self._modes)

    def _current_step(self) -> int:
        return self.recording.next_training_step() if self._step is None else self._step

    def be_in(self, mode: str) -> None:
        modes = self._modes
        if modes and modes[-1] == "validate" and mode == "train":
            self._end()
        if not modes or modes[-1] != mode:
            step = self._current_step()
            if mode == "train":  # an evaluation may come before the checkpoint is loaded
                self._step = step
            modes.append(mode)
            self.recording.begin_step(step, mode)
            if mode == "validate":
                self.attachment.evaluation_begins()

    def _end(self) -> None:
        self._modes.pop()
        self.recording.end_step()

    def _end_steps(self) -> None:
        while self._modes:
            self._end()


_watchers: WeakSet[Watcher] = WeakSet()


def _silence_in_child() -> None:
    """A forked child records nothing, and a thread that held a lock is not there to release it."""
    for watcher in _watchers:
        watcher._lock = threading.RLock()
        watcher._native.clear()


os.register_at_fork(after_in_child=_silence_in_child)
