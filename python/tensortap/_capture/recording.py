"""An open run as the hooks see it: the session, the open steps, and who follows them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias

from tensortap._capture import arguments, process
from tensortap._capture.values import Log
from tensortap._errors import BadValueError
from tensortap._recorder_ext import Session

#: Where to log: at a step, at the coming one, or at the current one.
Step: TypeAlias = int | Literal["next"] | None


class AttachedModel(Protocol):
    def begin_step(self, number: int, mode: str) -> None: ...
    def end_step(self) -> None: ...
    def suspend_step(self) -> None: ...
    def resume_step(self) -> None: ...
    def settings_changed(self) -> None: ...
    def first_step(self) -> int | None: ...
    def detach(self) -> None: ...


class StepFinder(Protocol):
    """Begins and ends the steps of a loop that does not mark them."""

    def coming_step(self) -> int: ...
    def user_has_a_step(self) -> bool: ...
    def end_idle_steps(self) -> None: ...
    def count_anew(self) -> None: ...
    def explain_empty_run(self) -> None: ...
    def ensure_step(self) -> None: ...
    def detach(self) -> None: ...


#: The open ones, oldest first. Being here keeps a Recording alive until it closes.
recordings: list["Recording"] = []
os.register_at_fork(after_in_child=recordings.clear)


class Recording:
    def __init__(
        self, session: Session, first_step: int | None, after_close: Callable[[], None]
    ) -> None:
        self.session = session
        self.closed = False
        #: The open steps, outermost first.
        self.steps: list[tuple[int, str]] = []
        #: The latest outermost one.
        self.last_step: int | None = None
        self.has_trained = False
        self._first_step_known = first_step is not None
        if first_step is not None:
            session.set_first_step(first_step)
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

    def counts_from_earlier_launches(self) -> bool:
        """Whether only they can say where counting begins."""
        return not (self._first_step_known or self.has_trained)

    def next_training_step(self) -> int:
        """Until the first one has begun, a checkpoint may still be loaded into the optimizer."""
        model = self.model if self.counts_from_earlier_launches() else None
        if model is not None and (step := self.session.shield(model.first_step)) is not None:
            self.session.set_first_step(step)
        return self.session.next_training_step()

    def begin_users_step(self, step: int | None, mode: str) -> int:
        """With no number it is the next training step or, in another mode, the latest."""
        if self.finder is not None:
            self.finder.end_idle_steps()
        if step is None and mode == "train":
            step = self._coming_step()
        elif step is None:
            step = self.next_training_step() - self.has_trained
        self.begin_step(step, mode)
        if self.finder is not None and mode == "train":
            self.finder.count_anew()
        return step

    def _coming_step(self) -> int:
        if self.finder is not None and not self.finder.user_has_a_step():
            return self.finder.coming_step()
        return self.next_training_step()

    def begin_step(self, step: int, mode: str) -> None:
        if self.closed:
            return
        if self.steps and self.model is not None:
            self.session.shield(self.model.suspend_step)
        if not self.steps:
            self.last_step = step
            self.has_trained |= mode == "train"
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

    def logger(self, step: Step) -> Log:
        """What stores values at `step`."""
        return partial(self.session.log, self._number_to_log_at(step))

    def skip_log(self, name: str, step: Step, why: str) -> None:
        """Counts a value that cannot be stored."""
        self.session.skip_log(self._number_to_log_at(step), arguments.as_bytes(name), why)

    def _number_to_log_at(self, step: Step) -> int | None:
        """Between steps that are found, the last one is current."""
        if isinstance(step, str) and step == "next":
            return self._coming_step()
        if step is not None:
            return arguments.as_integer(step, "step")
        if not self.steps and self.finder is not None:
            return self._coming_step() if self.last_step is None else self.last_step
        return None

    @contextmanager
    def scoped(self, overrides: Mapping[str, Any]) -> Iterator[None]:
        if not isinstance(overrides, Mapping):
            raise arguments.wrong_type("overrides", "a mapping", overrides)
        with self.changing_settings():
            scope = self.session.scoped(arguments.as_json(overrides, "overrides"))
        try:
            yield
        finally:
            with self.changing_settings():
                scope.end()

    @contextmanager
    def changing_settings(self) -> Iterator[None]:
        """Gradients that are yet to be taken belong to the settings so far."""
        if self.steps and self.model is not None:
            self.session.shield(self.model.suspend_step)
        yield
        if self.model is not None:
            self.session.shield(self.model.settings_changed)

    def unhook(self) -> None:
        """Ends the steps and removes the hooks. Another model may be attached afterwards."""
        try:
            while self.steps:
                self.end_step()
            for hooks in (self.finder, self.model):
                if hooks is not None:
                    self.session.shield(hooks.detach)
        finally:
            self.model = self.finder = None

    def close(self, crash_cause: str | None) -> None:
        """With None, the process is exiting, and its status will tell whether it has crashed."""
        if self.closed:
            return
        self.closed = True
        try:
            if self.finder is not None and not crash_cause:
                self.finder.explain_empty_run()
            self.unhook()
        finally:
            if self in recordings:
                recordings.remove(self)
            while process.after_last_close and not recordings:
                process.after_last_close.pop()()
            self._cancel_exit()
            if crash_cause is None:
                self.session.flush()
                self.session.close_by_exit_status()
            else:
                self.session.close(crash_cause.encode(errors="backslashreplace"))
            self._after_close()


def active_recording() -> Recording | None:
    """The one that `tap` and `log` use: the newest that is inside a step, else the newest that
    finds its steps by itself."""
    for recording in reversed(recordings):
        if recording.steps:
            return recording
    return next((each for each in reversed(recordings) if each.finder is not None), None)
