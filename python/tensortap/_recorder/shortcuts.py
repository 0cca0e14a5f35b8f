"""Capture with one line: `watch` around the training loop, `tap` and `log` inside the model."""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from tensortap import _recorder_ext
from tensortap._capture import arguments, process
from tensortap._capture.listeners import Listener
from tensortap._capture.recording import Step, active_recording, recordings
from tensortap._errors import BadValueError
from tensortap._recorder import logged
from tensortap._recorder.recorder import Recorder, being_compiled

if TYPE_CHECKING:
    from torch.amp import GradScaler
    from torch.nn import Module
    from torch.optim import Optimizer

T = TypeVar("T")


def watch(
    model: "Module",
    optimizer: "Optimizer | None",
    path: arguments.AnyPath,
    listeners: Listener | Iterable[Listener] | None = None,
    *,
    config: arguments.Config = None,
    scaler: "GradScaler | None" = None,
    first_step: int | None = None,
    meta: object = None,
) -> Recorder:
    """Opens a Recorder that finds the steps by itself, and returns it.

    A step begins when `model` or a part of it is called, and ends with the update by any optimizer;
    with None for `optimizer`, each call is a step. The mode is `train` or `validate`, from
    `model.training`. An earlier watch of this run, or of a model that is gone, is closed.
    """
    from tensortap._torch.attachment import attach, checked
    from tensortap._torch.steps import watching

    _, optimizers, _ = checked(model, optimizer, scaler)  # before any run is touched
    watching.retire_abandoned(folder := arguments.as_path(path, "path"))
    recorder = Recorder(path, listeners, config=config, first_step=first_step, meta=meta)
    try:
        attachment = attach(recorder._recording, model, optimizers, scaler)
        watching.start(recorder._recording, attachment, folder, by_updates=bool(optimizers))
    except BaseException as error:
        recorder._recording.close(process.crash_cause(error))
        raise
    return recorder


def tap(name: str, tensor: T) -> T:
    """Offers `tensor` to the listeners as `act/<name>`, and later its gradient as
    `act_grad/<name>`. Returns `tensor` itself, and does nothing else outside a step."""
    if recordings:
        if being_compiled():
            from tensortap._torch.compile import compiled

            compiled.trace_tap(name, tensor)
        else:
            _recorder_ext.call_uncompiled(_tap, name, tensor)
    return tensor


def log(
    name: str | Mapping[str, object], value: object = logged.NO_VALUE, step: Step = None
) -> None:
    """`Recorder.log` of the active Recorder, if there is one."""
    if not recordings:
        return
    for key, each in logged.named_values(name, value):
        if being_compiled():
            from tensortap._torch.compile import compiled

            compiled.trace_log(-1, key, each, step)
        else:
            _recorder_ext.call_uncompiled(_log, key, each, step)


def _tap(name: str, tensor: object) -> None:
    if not arguments.as_text(name, "name"):
        raise BadValueError("A tap's name is empty. Give one such as 'attention.scores'.")
    if (recording := active_recording()) is not None and recording.steps:
        from tensortap._torch.sites import sites_of

        sites_of(recording).tap(name, tensor)


def _log(name: str, value: object, step: Step) -> None:
    recording = active_recording() or (None if step is None else recordings[-1])
    if recording is None:
        return
    if "torch" in sys.modules:
        from tensortap._torch.compat.autograd import recomputing

        if recomputing():
            return
    logged.log(recording, name, value, step)


process.called_by_models += [tap.__code__, log.__code__]
