"""What the callbacks for training frameworks share: a Recorder for each of the trainer's runs."""

import json
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from torch import Tensor, nn
from torch.amp import GradScaler

from tensortap._capture import arguments, host, process
from tensortap._capture.listeners import Listener
from tensortap._capture.meta import as_meta
from tensortap._errors import Error
from tensortap._recorder.listeners_in_use import ListenersInUse
from tensortap._recorder.recorder import Recorder
from tensortap._torch.attachment import Attachment
from tensortap._torch.steps.optimizers import innermost

Hook = TypeVar("Hook", bound=Callable[..., None])


def never_raises(hook: Hook) -> Hook:
    """For each method that the trainer calls."""

    @wraps(hook)
    def guarded(self: "TrainerCapture", *args: object, **kwargs: object) -> None:
        try:
            hook(self, *args, **kwargs)
        except Exception as error:
            cause = str(error) if isinstance(error, Error) else repr(error)
            if type(error) not in self._failures:
                self._failures.add(type(error))
                host.warn(f"Capture failed in {hook.__name__}; training goes on. {cause}")

    return cast(Hook, guarded)


class TrainerCapture:
    """Opens its Recorder late: ranks are known only once the trainer has started its processes."""

    def __init__(
        self,
        path: arguments.AnyPath,
        listeners: Listener | Iterable[Listener] | None = None,
        *,
        config: arguments.Config = None,
        meta: object = None,
    ) -> None:
        if isinstance(listeners, Iterable) and not isinstance(listeners, str):
            listeners = list(listeners)
        ListenersInUse(listeners)  # these refuse bad arguments at the user's line
        arguments.as_path(path, "path")
        arguments.as_layers(config)
        self._path, self._listeners = path, listeners
        self._layers: list[Any] = list(config) if isinstance(config, list | tuple) else [config]
        self._layers = [layer for layer in self._layers if layer is not None]
        self._meta: dict[str, object] = json.loads(as_meta(meta))
        self._recorder: Recorder | None = None
        self._failures: set[type] = set()

    @property
    def recorder(self) -> Recorder | None:
        """The open Recorder while the trainer runs, and otherwise None."""
        return self._recorder

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_recorder": None}

    def _open(
        self,
        model: nn.Module,
        hyperparameters: Mapping[str, object],
        optimizers: Iterable[object] = (),
        scaler: object = None,
    ) -> None:
        if self._recorder is None or self._recorder._recording.closed:
            meta = {**_storable(hyperparameters), **self._meta}
            self._recorder = Recorder(self._path, self._listeners, config=self._layers, meta=meta)
            # A test after the training adds to the run, whatever became of an earlier job's.
            self._layers.append({"run.if_exists": "resume"})
        # A placeholder, as for an optimizer that DeepSpeed makes, is left out: that one is found.
        real: list[Any] = [each for each in optimizers if innermost(each)]
        self._recorder.attach(model, real, scaler if isinstance(scaler, GradScaler) else None)

    def _evaluation_runs(self) -> None:
        attachment = self._recorder and self._recorder._recording.model
        if (
            isinstance(attachment, Attachment)
            and (step := self._open_step())
            and step[1] != "train"
        ):
            attachment.evaluation_begins()

    @never_raises
    def _close(self, exception: BaseException | None = None) -> None:
        if (recorder := self._recorder) is None:
            return
        cause = process.crash_cause(exception)
        if not cause and _would_not_resume(recorder):
            recorder._recording.unhook()
            recorder.flush()
        else:
            self._recorder = None
            recorder._recording.close(cause)

    def _open_step(self) -> tuple[int, str] | None:
        return steps[-1] if self._recorder and (steps := self._recorder._recording.steps) else None

    def _begin(self, step: int, mode: str) -> None:
        """Goes on with the step if it is open already, as for accumulated micro-batches."""
        if self._recorder is not None and self._open_step() != (step, mode):
            if mode == "train":
                self._end_steps()
            self._recorder._recording.begin_step(step, mode)

    def _end(self) -> None:
        if self._recorder is not None:
            self._recorder._recording.end_step()

    def _end_steps(self) -> None:
        while self._open_step():
            self._end()

    def _log(self, metrics: Mapping[str, object], step: int) -> None:
        """In the mode of the open step, else `train`. Text and the like are left to loggers."""
        if (recorder := self._recorder) is None:
            return
        for name, value in metrics.items():
            if isinstance(value, numbers.Number | Tensor | np.ndarray):
                recorder._session.shield(recorder.log, name, value, step)


def _storable(hyperparameters: Mapping[str, object]) -> dict[str, object]:
    """A module or a data set among them is no hyperparameter."""
    kept: dict[str, object] = {}
    for name, value in hyperparameters.items():
        if not isinstance(value, nn.Module | Tensor | np.ndarray):
            with suppress(TypeError, Error):
                kept |= json.loads(as_meta({name: value}))
    return kept


def _would_not_resume(recorder: Recorder) -> bool:
    """TENSORTAP_CONFIG outranks our layer, and could have the next Recorder erase this one's
    records. Then this one stays open until the process exits."""
    resumes = recorder._recording.closed or recorder.get("run.if_exists").lower() == "resume"
    return bool(os.environ.get("TENSORTAP_CONFIG")) and not resumes
