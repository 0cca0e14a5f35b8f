"""The Recorder: one rank's part of a run."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tensortap import _recorder_ext
from tensortap._capture import arguments, host, process
from tensortap._capture.listeners import Listener
from tensortap._capture.meta import as_meta
from tensortap._capture.recording import Recording, Step, recordings
from tensortap._errors import BadValueError
from tensortap._recorder import logged
from tensortap._recorder.listeners_in_use import ListenersInUse

if TYPE_CHECKING:
    from torch.amp import GradScaler
    from torch.nn import Module
    from torch.optim import Optimizer

    from tensortap._torch.state.layout import ShardRule


def being_compiled() -> bool:
    """Whether torch.compile is tracing the caller."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


class Recorder:
    """Opens the run at `path` and starts its writer.

    With no listeners here or in the settings, it takes statistics of `act/*`, `act_grad/*`,
    `param/*` and `grad/*`. `config` is a mapping, a YAML or JSON file, or a list of those.
    `first_step` is where `step()` begins to count, and `meta` a mapping of hyperparameters.
    """

    def __init__(
        self,
        path: arguments.AnyPath,
        listeners: Listener | Iterable[Listener] | None = None,
        *,
        config: arguments.Config = None,
        first_step: int | None = None,
        meta: object = None,
    ) -> None:
        if first_step is not None:
            first_step = arguments.as_integer(first_step, "first_step")
        for make_way in tuple(process.before_opening):
            make_way()
        self._path = path
        in_use = ListenersInUse(listeners)
        self._session = _recorder_ext.Session(
            arguments.as_path(path, "path"),
            in_use.native,
            arguments.as_layers(config),
            as_meta(meta),
            host.writer_program(),
            *host.rank_and_world_size(),
        )
        in_use.connect()
        self._recording = Recording(self._session, first_step, in_use.release)

    def attach(
        self,
        model: "Module",
        optimizer: "Optimizer | Iterable[Optimizer] | None" = None,
        scaler: "GradScaler | None" = None,
        *,
        shards: "ShardRule | None" = None,
    ) -> None:
        """Hooks `model`. The hooks record only inside a step, and `close` removes them.

        An optimizer or a scaler that is not given is found when it is first used. For several
        models, attach an `nn.ModuleDict` of them.

        Where ranks split parameters by hand, `shards(name, parameter)` gives `None` for a replica,
        or `(dim, index, count)`: this rank has part `index` of `count` equal ones along `dim`.
        """
        from tensortap._torch import attachment

        if shards is not None and not callable(shards):
            raise arguments.wrong_type("shards", "a function of a name and a parameter", shards)
        attached = attachment.attach(self._recording, model, optimizer, scaler)
        if shards is not None:
            attached.state.use_shard_rule(shards)

    def step(self, n: int | None = None, mode: str = "train") -> AbstractContextManager[int]:
        """A context manager for step `n`, which it gives. With no number it is the next training
        step or, in another mode, the latest. Steps may nest, as when validation interrupts one."""
        self._recording.require_open()
        if not arguments.as_text(mode, "mode"):
            raise BadValueError("The mode is empty. Give one such as 'train' or 'validate'.")
        return _Step(self._recording, None if n is None else arguments.as_integer(n, "step"), mode)

    def log(
        self, name: str | Mapping[str, object], value: object = logged.NO_VALUE, step: Step = None
    ) -> None:
        """Stores a number, array or tensor whole, or each of a mapping's. `step` is a number,
        "next" for the coming one, or by default the current one."""
        for key, each in logged.named_values(name, value):
            if being_compiled():
                from tensortap._torch.compile import compiled

                compiled.trace_log(recordings.index(self._recording), key, each, step)
            else:
                _recorder_ext.call_uncompiled(logged.log, self._recording, key, each, step)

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
        with self._recording.changing_settings():
            self._session.set(arguments.as_bytes(key, "key"), arguments.as_json(value, "The value"))

    def scoped(self, overrides: Mapping[str, Any]) -> AbstractContextManager[None]:
        """A context manager that changes settings and restores them on exit."""
        return self._recording.scoped(overrides)

    def close(self) -> None:
        """Flushes, ends the run and removes the hooks. Also happens at interpreter exit."""
        self._recording.close("")

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        self._recording.close(process.crash_cause(exception))

    def __repr__(self) -> str:
        return f"<{'closed ' if self._recording.closed else ''}Recorder of {str(self._path)!r}>"

    def __reduce__(self) -> str:
        raise TypeError(
            "A Recorder belongs to its process and cannot be pickled or copied. Keep it out of "
            "the model: tensortap.tap and tensortap.log find it by themselves."
        )


class _Step:
    __slots__ = ("_mode", "_recording", "_step")

    def __init__(self, recording: Recording, step: int | None, mode: str) -> None:
        self._recording, self._step, self._mode = recording, step, mode

    def __enter__(self) -> int:
        return self._recording.begin_users_step(self._step, self._mode)

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        try:
            # A loader that runs out inside a step is no failure.
            if not isinstance(exception, StopIteration | None) and (
                cause := process.crash_cause(exception)
            ):
                self._recording.session.note_exception(cause.encode(errors="backslashreplace"))
        finally:
            self._recording.end_step()


process.called_by_models += [Recorder.log.__code__, being_compiled.__code__]
process.called_by_models.append(logged.named_values.__code__)
