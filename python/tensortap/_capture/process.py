"""This process's open Recorders, and what its exit means for them."""

import atexit
import os
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensortap._capture.recorder import Recorder

#: Oldest first. Being here keeps a Recorder alive until it closes.
recorders: "list[Recorder]" = []
os.register_at_fork(after_in_child=recorders.clear)
#: Called before a Recorder opens, so that `tensortap run` can make way for a script's own.
before_opening: list[Callable[[], None]] = []


def active_recorder() -> "Recorder | None":
    """The one that `tap` and `log` use: the newest that is inside a step, else the newest."""
    for recorder in reversed(recorders):
        if recorder._steps:
            return recorder
    return recorders[-1] if recorders else None


def crash_cause(exception: BaseException | None) -> str:
    """How `exception` ended the run, or "" for a clean end."""
    if exception is None or isinstance(exception, GeneratorExit):
        return ""
    if isinstance(exception, SystemExit) and exception.code in (None, 0):
        return ""
    summary = traceback.TracebackException.from_exception(exception, limit=0)
    return "".join(summary.format_exception_only()).strip()[:1000]


def _last_unhandled() -> BaseException | None:
    # At a prompt and under pytest, an exception lands here and the program goes on.
    if hasattr(sys, "ps1") or "_pytest" in sys.modules:
        return None
    return getattr(sys, "last_value", None)


def close_at_exit(close: Callable[[str], None]) -> Callable[[], None]:
    """Has `close(crash_cause)` called when the process exits. Returns what cancels that."""

    def at_exit() -> None:
        close(crash_cause(sys.exception() or _last_unhandled()))

    atexit.register(at_exit)
    # Before Python 3.13, a forked multiprocessing.Process leaves without running atexit.
    workers = sys.modules.get("multiprocessing.util")
    finalizer = workers.Finalize(None, at_exit, exitpriority=0) if workers else None

    def cancel() -> None:
        atexit.unregister(at_exit)
        if finalizer is not None:
            finalizer.cancel()

    return cancel
