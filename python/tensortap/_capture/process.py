"""What this process's exit means for its runs, and what the layers above register here."""

import atexit
import sys
import traceback
from collections.abc import Callable
from types import CodeType

#: Called before a Recorder opens, so that `tensortap run` can make way for a script's own.
before_opening: list[Callable[[], None]] = []
#: Our functions that a model may call. torch.compile traces them, but must not compile them alone.
called_by_models: list[CodeType] = []


def crash_cause(exception: BaseException | None) -> str:
    """How `exception` ended the run, or "" for a clean end."""
    if exception is None or isinstance(exception, GeneratorExit):
        return ""
    if isinstance(exception, SystemExit) and exception.code in (None, 0):
        return ""
    summary = traceback.TracebackException.from_exception(exception, limit=0)
    return "".join(summary.format_exception_only()).strip()[:1000]


def _last_unhandled() -> BaseException | None:
    """A prompt, a notebook or a test runner also leaves what it caught in `sys.last_value`, but
    only an exception that ended the program has passed through the outermost frame."""
    trace = getattr(sys, "last_traceback", None)
    if hasattr(sys, "ps1") or trace is None or trace.tb_frame.f_back is not None:
        return None
    return getattr(sys, "last_value", None)


def close_at_exit(close: Callable[[str], None]) -> Callable[[], None]:
    """Has `close(crash_cause)` called when the process exits. Returns what cancels that."""

    def at_exit() -> None:
        close(crash_cause(sys.exc_info()[1] or _last_unhandled()))

    atexit.register(at_exit)
    # Before Python 3.13, a forked multiprocessing.Process leaves without running atexit.
    workers = sys.modules.get("multiprocessing.util")
    finalizer = workers.Finalize(None, at_exit, exitpriority=0) if workers else None

    def cancel() -> None:
        atexit.unregister(at_exit)
        if finalizer is not None:
            finalizer.cancel()

    return cancel
