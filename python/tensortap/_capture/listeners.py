"""Listeners choose the tensors and the steps, and what is stored of them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, final

from tensortap import _recorder_ext
from tensortap._capture.arguments import as_integer, as_text, as_texts
from tensortap._errors import BadValueError
from tensortap._index import index_text
from tensortap._recorder_ext import ListenerType

if TYPE_CHECKING:
    from torch import Tensor


class Connection(Protocol):
    """A custom listener's way to the Recorder that it serves."""

    def log(self, name: str, value: object) -> None: ...


class Listener:
    """Selects tensors and steps. Subclass it to compute something of your own, and `log` that.

    Names that match one of `patterns` and none of `exclude` are taken on the steps from `start`
    to before `stop` where `(step - start) % every == 0`, in the given `modes` or in all. With a
    `name`, results are stored as `<name>/<tensor name>`.

    A built-in listener looks only at the basic slice `index`, as in `np.s_[:, -1]`, and then only
    at the positions where the input that `mask` names is not zero.

    The hooks run on due steps only. One that raises disables its listener, with one warning.
    """

    _type: ClassVar[ListenerType] = ListenerType.custom
    #: The arguments that only this type of listener has.
    _own_options: dict[str, Any] = {}  # noqa: RUF012 (never changed in place)
    _in_use: Connection | None = None

    def __init__(
        self,
        patterns: str | Iterable[str],
        *,
        name: str | None = None,
        exclude: str | Iterable[str] = (),
        every: int = 1,
        start: int = 0,
        stop: int | None = None,
        modes: str | Iterable[str] | None = None,
        index: object = None,
        mask: str | None = None,
    ) -> None:
        if mask == "":
            raise BadValueError("A listener's mask is empty. Give None for no mask.")
        if name == "":
            raise BadValueError("A listener's name is empty. Give None for no name.")
        mode_list = [] if modes is None else as_texts(modes, "modes")
        if modes is not None and not mode_list:
            raise BadValueError("A listener's modes are empty. Give None for all modes.")
        self._options = (
            as_texts(patterns, "patterns"),
            "" if name is None else as_text(name, "name"),
            as_texts(exclude, "exclude"),
            as_integer(every, "every"),
            as_integer(start, "start"),
            None if stop is None else as_integer(stop, "stop"),
            mode_list,
            as_text(index_text(index), "index"),
            "" if mask is None else as_text(mask, "mask"),
        )
        self._native()  # refuses bad options at this line

    def on_step_begin(self, step: int) -> None:
        """Runs as a due step begins."""

    def on_tensor(self, name: str, tensor: "Tensor") -> None:
        """Gets each matching tensor, detached. It shares the model's memory: clone it to keep it,
        and never change it."""

    def on_update(self, step: int) -> None:
        """Runs after each of the optimizer's updates in a due step."""

    def on_step_end(self, step: int) -> None:
        """Runs as a due step ends."""

    @property
    def call(self) -> int | None:
        """Inside `on_tensor`, the tensor's call, which what is logged there gets too."""
        return _recorder_ext.Listener.call()

    def log(self, name: str, value: object) -> None:
        """Stores a number, array or tensor at the current step, under this listener's name."""
        if self._in_use is None:
            raise BadValueError("This listener belongs to no open Recorder. Log from its hooks.")
        self._in_use.log(name, value)

    def _native(self) -> _recorder_ext.Listener:
        return _recorder_ext.Listener(self._type, *self._options, **self._own_options)

    def __repr__(self) -> str:
        if not hasattr(self, "_options"):
            return super().__repr__()
        patterns, *values = self._options
        defaults: dict[str, object] = {
            "name": "",
            "exclude": [],
            "every": 1,
            "start": 0,
            "stop": None,
            "modes": [],
            "index": "",
            "mask": "",
        }
        given = zip(defaults.items(), values, strict=True)
        options = "".join(f", {key}={value!r}" for (key, usual), value in given if value != usual)
        options += "".join(
            f", {key}={value!r}" for key, value in self._own_options.items() if value != []
        )
        return f"{type(self).__name__}({patterns!r}{options})"


@final
class TensorListener(Listener):
    """Stores whole tensors."""

    _type = ListenerType.tensor


@final
class StatsListener(Listener):
    """Stores each tensor's counts of special values, extremes, mean, spread and norm.

    With `per`, it stores them for each index of that dimension, or of a tuple of them, and the name
    defaults to `per`. `extra` adds any of "absmean", "absmin" and "kurtosis".
    """

    _type = ListenerType.stats

    def __init__(
        self,
        patterns: str | Iterable[str],
        *,
        name: str | None = None,
        exclude: str | Iterable[str] = (),
        every: int = 1,
        start: int = 0,
        stop: int | None = None,
        modes: str | Iterable[str] | None = None,
        index: object = None,
        mask: str | None = None,
        per: int | Iterable[int] | None = None,
        extra: str | Iterable[str] | None = None,
    ) -> None:
        dims = () if per is None else per if isinstance(per, Iterable) else (per,)
        self._own_options = {
            "per": [as_integer(dim, "per") for dim in dims],
            "extra": [] if extra is None else as_texts(extra, "extra"),
        }
        if per is not None and not self._own_options["per"]:
            raise BadValueError("A listener's per is empty. Give None for the whole tensor.")
        super().__init__(
            patterns,
            name=name,
            exclude=exclude,
            every=every,
            start=start,
            stop=stop,
            modes=modes,
            index=index,
            mask=mask,
        )


@final
class FingerprintListener(Listener):
    """Stores a hash of each tensor's bits, its norm, and a sketch from which `diff` estimates its
    distance from another run's tensor."""

    _type = ListenerType.fingerprint


@final
class HistogramListener(Listener):
    """Stores each tensor's counts in signed logarithmic bins."""

    _type = ListenerType.histogram


@final
class NormListener(Listener):
    """Stores each L2 norm, and `<name>/__all__`: the root of the step's summed squares. The name
    defaults to `norm`."""

    _type = ListenerType.norm


@final
class WindowListener(Listener):
    """The flight recorder: holds whole tensors of its latest `steps` due steps, and keeps them
    only after a trigger."""

    _type = ListenerType.window

    def __init__(
        self,
        patterns: str | Iterable[str],
        *,
        name: str | None = None,
        exclude: str | Iterable[str] = (),
        every: int = 1,
        start: int = 0,
        stop: int | None = None,
        modes: str | Iterable[str] | None = None,
        index: object = None,
        mask: str | None = None,
        steps: int = 8,
    ) -> None:
        self._own_options = {"steps": as_integer(steps, "steps")}
        super().__init__(
            patterns,
            name=name,
            exclude=exclude,
            every=every,
            start=start,
            stop=stop,
            modes=modes,
            index=index,
            mask=mask,
        )


@final
class AttentionListener(Listener):
    """Stores `<name>/<module>:max_logit` and `:entropy`, with a value for each query head, wherever
    a module calls scaled dot-product attention. The name defaults to `attention`.

    `patterns` and `exclude` match the module's path. It looks at `queries` evenly spaced queries of
    each sample, or at all with None.
    """

    _type = ListenerType.attention

    def __init__(
        self,
        patterns: str | Iterable[str] = "*",
        queries: int | None = 128,
        *,
        name: str | None = None,
        exclude: str | Iterable[str] = (),
        every: int = 1,
        start: int = 0,
        stop: int | None = None,
        modes: str | Iterable[str] | None = None,
        mask: str | None = None,
    ) -> None:
        self._own_options = {"queries": None if queries is None else as_integer(queries, "queries")}
        super().__init__(
            patterns,
            name=name,
            exclude=exclude,
            every=every,
            start=start,
            stop=stop,
            modes=modes,
            mask=mask,
        )
