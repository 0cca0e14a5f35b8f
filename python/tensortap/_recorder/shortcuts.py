"""Capture with one line: `watch` around the training loop, `tap` and `log` inside the model."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from tensortap import _recorder_ext
from tensortap._capture import arguments, process
from tensortap._capture.listeners import Listener
from tensortap._capture.recording import active_recording, recordings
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
) -> Recorder:
    """Opens a Recorder that finds the steps by itself, and returns it.

    A step begins when `model` is called and ends with the optimizer's update; without an optimizer
    each call is a step. The mode is `train` or `validate`, from `model.training`.
    """
    from tensortap._torch.attachment import attach, checked
    from tensortap._torch.watcher import Watcher

    _, optimizers, _ = checked(model, optimizer, scaler)  # before the run is touched
    recorder = Recorder(path, listeners, config=config)
    attachment = attach(recorder._recording, model, optimizers, scaler)
    entries = [attachment.root]
    if not optimizers:  # `generate` calls an encoder by itself, before the whole model
        entries += [part for part in attachment.root.children() if list(part.parameters())]
    recorder._recording.finder = Watcher(recorder._recording, attachment, optimizers, [entries])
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


def log(name: str, value: object) -> None:
    """Stores a number, array or tensor whole at the active Recorder's step, if there is one."""
    if recordings:
        if being_compiled():
            from tensortap._torch.compile import compiled

            compiled.trace_log(-1, name, value, None)
        else:
            _recorder_ext.call_uncompiled(_log, name, value)


def _tap(name: str, tensor: object) -> None:
    if not arguments.as_text(name, "name"):
        raise BadValueError("A tap's name is empty. Give one such as 'attention.scores'.")
    if (recording := active_recording()) is not None and recording.steps:
        from tensortap._torch.sites import sites_of

        sites_of(recording).tap(name, tensor)


def _log(name: str, value: object) -> None:
    if (recording := active_recording()) is None:
        return
    if "torch" in sys.modules:
        from tensortap._torch.compat.autograd import recomputing

        if recomputing():
            return
    logged.log(recording, name, value, None)


process.called_by_models += [tap.__code__, log.__code__]
