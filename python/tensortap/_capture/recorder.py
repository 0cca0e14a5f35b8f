"""The Recorder: one rank's part of a run."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from tensortap import _recorder_ext
from tensortap._capture import arguments, host, process
from tensortap._capture.listeners import Listener, ListenersInUse
from tensortap._capture.values import log_value
from tensortap._errors import BadValueError

if TYPE_CHECKING:
    from torch.amp import GradScaler
    from torch.nn import Module
    from torch.optim import Optimizer

    from tensortap._torch.attachment import Attachment
    from tensortap._torch.places import Places
    from tensortap._torch.watcher import Watcher


def being_compiled() -> bool:
    """Whether torch.compile is tracing the caller."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


class Recorder:
    """Opens the run at `path` and starts its writer.

    With no listeners here or in the settings, it takes statistics of `act/*`, `act_grad/*`,
    `param/*` and `grad/*`. `config` is a mapping, a YAML or JSON file, or a list of those.
    """

    def __init__(
        self,
        path: arguments.AnyPath,
        listeners: Listener | Iterable[Listener] | None = None,
        *,
        config: arguments.Config = None,
    ) -> None:
        for make_way in tuple(process.before_opening):
            make_way()
        self._path = path
        self._listeners = ListenersInUse(listeners)
        self._session = _recorder_ext.Session(
            arguments.as_path(path, "path"),
            self._listeners.native,
            arguments.as_layers(config),
            host.writer_program(),
            *host.rank_and_world_size(),
        )
        self._listeners.connect()
        self._closed = False
        self._steps: list[tuple[int, str]] = []  # the open ones, outermost first
        self._places: Places | None = None
        self._attachments: dict[str, Attachment] = {}  # by the prefix of their names
        self._watcher: Watcher | None = None
        self._cancel_exit = process.close_at_exit(self._close)
        process.recorders.append(self)

    def attach(
        self,
        model: "Module",
        optimizer: "Optimizer | Iterable[Optimizer] | None" = None,
        scaler: "GradScaler | None" = None,
    ) -> None:
        """Hooks `model`. The hooks record only inside a step, and `close` removes them.

        With `optimizer`, parameters are taken just before its update. With `scaler`, `grad/*` is
        unscaled. For several models, attach an `nn.ModuleDict` of them.
        """
        self._attach(model, optimizer, scaler)

    def step(self, n: int, mode: str = "train") -> AbstractContextManager[None]:
        """A context manager for step `n`. Steps may nest, as when validation interrupts one."""
        self._require_open()
        if not arguments.as_text(mode, "mode"):
            raise BadValueError("The mode is empty. Give one such as 'train' or 'validate'.")
        return _Step(self, arguments.as_integer(n, "step"), mode)

    def log(self, name: str, value: object, step: int | None = None) -> None:
        """Stores a number, array or tensor whole. `step` defaults to the current one."""
        if being_compiled():
            from tensortap._torch.compile import compiled

            compiled.trace_log(process.recorders.index(self), name, value, step)
        else:
            _recorder_ext.call_uncompiled(self._log, name, value, step)

    def trigger(self, reason: str) -> None:
        """Keeps the flight recorder's window for good, and the next few steps."""
        self._session.trigger(arguments.as_bytes(reason, "reason"))

    def flush(self) -> bool:
        """Returns True once readers can see everything recorded so far, or False if the writer
        cannot store or makes no progress for `ring.block_timeout`."""
        return self._session.flush()

    def get(self, key: str) -> Any:
        """The setting with this dotted key."""
        return json.loads(self._session.get(arguments.as_bytes(key, "key")))

    def set(self, key: str, value: object) -> None:
        """Changes a setting, from the next step on or, inside one, at once."""
        self._session.set(arguments.as_bytes(key, "key"), arguments.as_json(value, "The value"))
        self._settings_changed()

    @contextmanager
    def scoped(self, overrides: Mapping[str, Any]) -> Iterator[None]:
        """A context manager that changes settings and restores them on exit."""
        if not isinstance(overrides, Mapping):
            raise arguments.wrong_type("overrides", "a mapping", overrides)
        scope = self._session.scoped(arguments.as_json(overrides, "overrides"))
        try:
            self._settings_changed()
            yield
        finally:
            scope.end()
            self._settings_changed()

    def close(self) -> None:
        """Flushes, ends the run and removes the hooks. Also happens at interpreter exit."""
        self._close("")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        self._close(process.crash_cause(exception))

    def __repr__(self) -> str:
        return f"<{'closed ' if self._closed else ''}Recorder of {str(self._path)!r}>"

    def __reduce__(self) -> str:
        raise TypeError(
            "A Recorder belongs to its process and cannot be pickled or copied. Keep it out of "
            "the model: tensortap.tap and tensortap.log find it by themselves."
        )

    def _begin_step(self, step: int, mode: str) -> None:
        if self._closed:
            return
        self._steps.append((step, mode))
        self._session.begin_step(step, mode.encode())
        for attachment in self._attachments.values():
            self._session.shield(attachment.begin_step, step, mode)

    def _end_step(self) -> None:
        """Ends the innermost step, if there is one."""
        if not self._steps:
            return
        try:
            for attachment in self._attachments.values():
                self._session.shield(attachment.end_step)
            if self._places is not None and len(self._steps) == 1:
                self._places.remove_leaf_hooks()
        finally:
            try:
                self._session.end_step()
            finally:
                self._steps.pop()
        if self._steps:
            for attachment in self._attachments.values():
                self._session.shield(attachment.resume_step)

    def _attach(
        self, model: object, optimizer: object, scaler: object, prefix: str = ""
    ) -> "Attachment":
        """`prefix` stands for the root in names, and so tells several models apart."""
        from tensortap._torch import attachment

        self._require_open()
        root, optimizers, grad_scaler = attachment.checked(model, optimizer, scaler)
        attached = self._attachments.get(prefix)
        if attached is None:
            attached = attachment.Attachment(self._torch_places(), root, prefix)
            self._attachments[prefix] = attached
            for step, mode in self._steps:
                attached.begin_step(step, mode)
        elif not attached.holds(root):
            raise BadValueError(
                "This Recorder has a model already, and a second one's names would collide with "
                "it. Attach both at once: nn.ModuleDict({'student': a, 'teacher': b})."
            )
        attached.add(optimizers, grad_scaler)
        return attached

    def _torch_places(self) -> "Places":
        if self._places is None:
            from tensortap._torch.places import Places

            self._places = Places(self._session)
        return self._places

    def _log(self, name: str, value: object, step: int | None) -> None:
        if step is not None:
            step = arguments.as_integer(step, "step")
        elif not self._steps and self._watcher is not None:
            step = self._watcher.last_step
        log = partial(self._session.log, step)
        if hasattr(type(value), "device_mesh"):  # a DTensor, known without importing PyTorch
            from tensortap._torch.state import shards

            with shards.logging(self._session, arguments.as_bytes(name), value):
                log_value(log, name, value)
        else:
            log_value(log, name, value)

    def _settings_changed(self) -> None:
        for attachment in self._attachments.values():
            self._session.shield(attachment.settings_changed)

    def _require_open(self) -> None:
        if self._closed:
            raise BadValueError("This Recorder is closed. Open a new one to continue the run.")

    def _close(self, crash_cause: str) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            while self._steps:
                self._end_step()
            detach: list[Callable[[], None]] = [each.detach for each in self._attachments.values()]
            if self._watcher is not None:
                detach.append(self._watcher.detach)
            for remove_hooks in detach:
                self._session.shield(remove_hooks)
        finally:
            self._attachments, self._watcher = {}, None
            if self in process.recorders:
                process.recorders.remove(self)
            self._cancel_exit()
            self._session.close(crash_cause.encode(errors="backslashreplace"))
            self._listeners.release()


class _Step:
    __slots__ = ("_mode", "_recorder", "_step")

    def __init__(self, recorder: Recorder, step: int, mode: str) -> None:
        self._recorder, self._step, self._mode = recorder, step, mode

    def __enter__(self) -> None:
        self._recorder._begin_step(self._step, self._mode)

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        try:
            # A loader that runs out inside a step is no failure.
            if not isinstance(exception, StopIteration | None) and (
                cause := process.crash_cause(exception)
            ):
                self._recorder._session.note_exception(cause.encode(errors="backslashreplace"))
        finally:
            self._recorder._end_step()
