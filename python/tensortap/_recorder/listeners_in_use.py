"""Joins one Recorder's listeners to the extension."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tensortap import _recorder_ext
from tensortap._capture.arguments import wrong_type
from tensortap._capture.listeners import Listener
from tensortap._errors import BadValueError
from tensortap._recorder import logged
from tensortap._recorder_ext import ListenerType

if TYPE_CHECKING:
    from torch import Tensor

_HOOKS = ("on_step_begin", "on_tensor", "on_update", "on_step_end")


class _Connection:
    """What the extension calls on behalf of a custom listener, and what the listener logs to."""

    def __init__(self, listener: Listener, native: _recorder_ext.Listener) -> None:
        self.on_step_begin = listener.on_step_begin
        self.on_update = listener.on_update
        self.on_step_end = listener.on_step_end
        self._listener, self._native = listener, native

    def on_tensor(self, name: str, tensor: "Tensor") -> None:
        from tensortap._torch.compat.tensors import unobserved

        with unobserved():
            self._listener.on_tensor(name, tensor.detach())

    def log(self, name: str, value: object) -> None:
        logged.log_value(self._native.log, name, value)


def _check(listener: Listener) -> None:
    if not isinstance(listener, Listener):
        raise wrong_type("each of listeners", "a Listener, as in StatsListener('*')", listener)
    kind = type(listener)
    if not hasattr(listener, "_options"):
        raise TypeError(f"{kind.__name__}.__init__ must call super().__init__(patterns)")
    overrides = any(getattr(kind, hook) is not getattr(Listener, hook) for hook in _HOOKS)
    if overrides and listener._type != ListenerType.custom:
        raise TypeError(f"{kind.__name__} has hooks, so it must derive directly from Listener")
    if listener._in_use is not None:
        raise BadValueError(f"{listener!r} serves another Recorder. Close that, or make a new one.")


class ListenersInUse:
    """One Recorder's listeners, in the extension's form."""

    def __init__(self, given: Listener | Iterable[Listener] | None) -> None:
        if isinstance(given, Listener):
            given = [given]
        elif not isinstance(given, Iterable | None) or isinstance(given, str):
            raise wrong_type("listeners", "a list, as in [StatsListener('*')]", given)
        listeners = list({id(listener): listener for listener in given or ()}.values())
        for listener in listeners:
            _check(listener)
        self.native = [each._native() for each in listeners]
        pairs = zip(listeners, self.native, strict=True)
        self._custom = [pair for pair in pairs if pair[0]._type == ListenerType.custom]

    def connect(self) -> None:
        for listener, native in self._custom:
            listener._in_use = native.target = _Connection(listener, native)

    def release(self) -> None:
        for listener, native in self._custom:
            listener._in_use, native.target = None, None
