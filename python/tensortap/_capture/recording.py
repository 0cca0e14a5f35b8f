"""An open run as the hooks see it: the session, the open steps, and who follows them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from tensortap._capture import arguments, process
from tensortap._capture.values import Log
from tensortap._errors import BadValueError
from tensortap._recorder_ext import Session


class AttachedModel(Protocol):
    def begin_step(self, number: int, mode: str) -> None: ...
    def end_step(self) -> None: ...
    def suspend_step(self) -> None: ...
    def resume_step(self) -> None: ...
    def settings_changed(self) -> None: ...
    def detach(self) -> None: ...


class StepFinder(Protocol):
    """Begins and ends the steps of a loop that does not mark them."""

    #: Where `log` stores between steps.
    last_step: int

    def ensure_step(self) -> None: ...
    def detach(self) -> None: ...


#: The open ones, oldest first. Being here keeps a Recording alive until it closes.
recordings: list["Recording"] = []
os.register_at_fork(after_in_child=recordings.clear)


class Recording:
    def __init__(self, session: Session, after_close: Callable[[], None]) -> None:
        self.session = session
        self.closed = False
        #: The open steps, outermost first.
        self.steps: list[tuple[int, str]] = []
        self.model: AttachedModel | None = None
        self.finder: StepFinder | None = None
        #: Called as each outermost step ends.
        self.after_step: list[Callable[[], None]] = []
        self._after_close = after_close
        self._cancel_exit = process.close_at_exit(self.close)
        recordings.append(self)

    def require_open(self) -> None:
        if self.closed:
            raise BadValueError("This Recorder is closed. Open a new one to continue the run.")

    def begin_step(self, step: int, mode: str) -> None:
        if self.closed:
            return
        if self.steps and self.model is not None:
            self.session.shield(self.model.suspend_step)
        self.steps.append((step, mode))
        self.session.begin_step(step, mode.encode())
        if self.model is not None:
            self.session.shield(self.model.begin_step, step, mode)

    def end_step(self) -> None:
        """Ends the innermost step, if there is one."""
        if not self.steps:
            return
        try:
            if self.model is not None:
                self.session.shield(self.model.end_step)
            if len(self.steps) == 1:
                for action in self.after_step:
                    action()
        finally:
            try:
                self.session.end_step()
            finally:
                self.steps.pop()
        if self.steps and self.model is not None:
            self.session.shield(self.model.resume_step)

    def logger(self, step: int | None) -> Log:
        """What stores values at `step`, or else at the current one."""
        if step is not None:
            step = arguments.as_integer(step, "step")
        elif not self.steps and self.finder is not None:
            step = self.finder.last_step
        return partial(self.session.log, step)

    @contextmanager
    def scoped(self, overrides: Mapping[str, Any]) -> Iterator[None]:
        if not isinstance(overrides, Mapping):
            raise arguments.wrong_type("overrides", "a mapping", overrides)
        scope = self.session.scoped(arguments.as_json(overrides, "overrides"))
        try:
            self.settings_changed()
            yield
        finally:
            scope.end()
            self.settings_changed()

    def settings_changed(self) -> None:
        if self.model is not None:
            self.session.shield(self.model.settings_changed)

    def detach(self) -> None:
        """Ends the steps and removes the hooks. Another model may be attached afterwards."""
        try:
            while self.steps:
                self.end_step()
            for hooks in (self.finder, self.model):
                if hooks is not None:
                    self.session.shield(hooks.detach)
        finally:
            self.model = self.finder = None

    def close(self, crash_cause: str) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            self.detach()
        finally:
            if self in recordings:
                recordings.remove(self)
            self._cancel_exit()
            self.session.close(crash_cause.encode(errors="backslashreplace"))
            self._after_close()


def active_recording() -> Recording | None:
    """The one that `tap` and `log` use: the newest that is inside a step, else the newest that
    finds its steps by itself."""
    for recording in reversed(recordings):
        if recording.steps:
            return recording
    return next((each for each in reversed(recordings) if each.finder is not None), None)
