"""Chooses how module calls reach the extension, for the whole process.

In eager code the extension's Interceptor is the fast way. torch.compile sees only forward hooks, so
once anything compiles, every attached model changes to those, before the tracing starts.
"""

from collections.abc import Callable
from functools import partial

from torch import nn

from tensortap import _recorder_ext
from tensortap._torch import compat, sites  # noqa: F401 (it gives the Interceptor its PyTorch)


class _Router:
    def __init__(self) -> None:
        self.by_hooks = False
        self._reroute: list[Callable[[], object]] = []
        self._callbacks: list[Callable[..., None]] | None = None
        self._guarded_before: bool | None = None
        # A backward pass inside compiled code compiles with Dynamo on. To compile the callback
        # too would wait for a lock that its caller holds.
        self._on_compile = partial(_recorder_ext.call_uncompiled, self._compiling)

    def join(self, reroute: Callable[[], object]) -> None:
        """`reroute` runs after each change of `by_hooks`, and before each compilation."""
        if not self._reroute:
            self._callbacks = compat.compiler.compile_callbacks()
            self.by_hooks = self._callbacks is None or not compat.modules.can_intercept()
            if not self.by_hooks:
                compat.modules.set_interceptor(_recorder_ext.Interceptor())
        self._reroute.append(reroute)
        if self._callbacks is None:
            compat.compiler.forget_compiled_code()
            self._compiling()
        self.check()

    def leave(self, reroute: Callable[[], object]) -> None:
        self._reroute.remove(reroute)
        if self._reroute:
            return
        if not self.by_hooks:
            _recorder_ext.remove_interceptor(nn.Module)
        if self._callbacks is not None and self._on_compile in self._callbacks:
            self._callbacks.remove(self._on_compile)
        if self._guarded_before is not None:
            compat.compiler.guard_on_hooks(self._guarded_before)
            self._guarded_before = None

    def check(self) -> None:
        """Catches up on what was compiled while nobody listened, and so without the hooks."""
        if self._callbacks is not None and self._on_compile not in self._callbacks:
            self._callbacks.append(self._on_compile)
            if compat.compiler.forget_compiled_code():
                self._compiling()

    def _compiling(self, *_: object) -> None:
        guarded = compat.compiler.guard_on_hooks(True)  # each time: it is the thread's own setting
        if self._guarded_before is None:
            self._guarded_before = guarded
        if not self.by_hooks:
            self.by_hooks = True
            _recorder_ext.remove_interceptor(nn.Module)
        for reroute in tuple(self._reroute):
            reroute()


router = _Router()
