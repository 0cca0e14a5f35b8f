"""Follows CUDA graphs, whose replays run no hooks.

Activations and their gradients are reduced by launches that hooks leave in the graph. All else is
taken around the replay, as it is around an `optimizer.step(closure)`.
"""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from torch.optim import Optimizer

from tensortap._recorder_ext import GraphTaps, Session
from tensortap._torch.compat import patches
from tensortap._torch.gpu import devices


class Trained(Protocol):
    """The model's side of a replay."""

    def gradient_versions(self) -> dict[str, int]: ...
    def replay(
        self, optimizers: list[Optimizer], gradients: dict[str, bool]
    ) -> AbstractContextManager[None]: ...


@dataclass(slots=True)
class _Graph:
    taps: GraphTaps
    device: int
    optimizers: list[Optimizer] = field(default_factory=list)
    #: As the graph's last backward pass left them.
    versions: dict[str, int] = field(default_factory=dict)
    #: Whether each is still so when the graph ends.
    gradients: dict[str, bool] = field(default_factory=dict)


class Graphs:
    def __init__(self, session: Session, trained: Trained) -> None:
        self._session, self._trained = session, trained
        self._graphs: WeakKeyDictionary[object, _Graph] = WeakKeyDictionary()
        self._capturing: _Graph | None = None
        self._until_capture_ends, self._undo = ExitStack(), ExitStack()
        if devices.IS_NVIDIA:
            wrappers: dict[str, Callable[..., None]] = {
                "capture_begin": self._begin,
                "capture_end": self._end,
                "replay": self._replay,
            }
            for name, wrapper in wrappers.items():
                wrap = partial(partial, wrapper)
                self._undo.callback(patches.replace(devices.graph_class(), name, wrap))

    def detach(self) -> None:
        self._until_capture_ends.close()
        self._undo.close()

    def takes_update(self, optimizer: Optimizer) -> bool:
        """Whether the update goes into a graph, and so happens at each replay and not now."""
        if self._capturing is not None and optimizer not in self._capturing.optimizers:
            self._capturing.optimizers.append(optimizer)
        return self._capturing is not None

    def _begin(self, begin: Callable[..., None], graph: object, *args: Any, **kwargs: Any) -> None:
        self._session.shield(self._follow, graph)
        try:
            begin(graph, *args, **kwargs)
        except BaseException:
            self._until_capture_ends.close()
            raise

    def _follow(self, graph: object) -> None:
        self._graphs.pop(graph, None)
        devices.times_seen_capturing += 1
        # Its replays are inside a call of the module, whose own hooks would record it once more.
        stack = traceback.walk_stack(inspect.currentframe())
        callers = (frame.f_code.co_name for frame, _ in stack)
        if self._capturing is not None or "make_graphed_callables" in callers:
            return
        device = devices.current_device()
        followed = _Graph(GraphTaps(self._session.site(b"act/"), device), device)
        self._graphs[graph] = self._capturing = followed
        undo = self._until_capture_ends
        undo.callback(setattr, self, "_capturing", None)
        undo.callback(followed.taps.end_capture)
        undo.callback(patches.replace(torch.autograd, "backward", partial(partial, self._backward)))

    def _backward(self, backward: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        backward(*args, **kwargs)
        if self._capturing is not None:
            self._capturing.versions = self._session.shield(self._trained.gradient_versions) or {}

    def _end(self, end: Callable[[object], None], graph: object) -> None:
        with self._until_capture_ends:
            if (followed := self._capturing) is not None and followed.versions:
                now = self._session.shield(self._trained.gradient_versions) or {}
                followed.gradients = {
                    name: now.get(name) == version for name, version in followed.versions.items()
                }
            end(graph)

    def _replay(self, replay: Callable[[object], None], graph: object) -> None:
        if (followed := self._graphs.get(graph)) is None:
            self._session.warn_once(
                "unfollowed graph",
                "A CUDA graph was captured before `attach` or `watch`, or by "
                "make_graphed_callables, so nothing inside it is recorded. Attach the model first, "
                "and capture with torch.cuda.graph.",
            )
        if followed is None or self._capturing is not None:
            return replay(graph)
        if not (followed.taps.saw_a_call() or followed.optimizers or followed.gradients):
            return replay(graph)
        with self._shielded(self._trained.replay(followed.optimizers, followed.gradients)):
            followed.taps.replay(devices.current_stream(followed.device), partial(replay, graph))

    @contextmanager
    def _shielded(self, around: AbstractContextManager[None]) -> Iterator[None]:
        """The replay's own failure is the trainer's, and no failure of ours is."""
        stack = ExitStack()
        self._session.shield(stack.enter_context, around)
        try:
            yield
        except BaseException as error:
            self._session.shield(stack.__exit__, type(error), error, None)
            raise
        self._session.shield(stack.close)
