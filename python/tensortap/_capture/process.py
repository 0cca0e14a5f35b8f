"""What this process's exit means for its runs, and what the layers above register here."""

import atexit
import dis
import sys
import threading
import traceback
from collections.abc import Callable
from types import CodeType, FrameType

#: Called before a Recorder opens, so that `tensortap run` can make way for a script's own.
before_opening: list[Callable[[], None]] = []
#: Called once, when no Recorder is left open.
after_last_close: list[Callable[[], None]] = []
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


def _frame_of_the_program() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and frame.f_back is not None:
        frame = frame.f_back
    return frame


def _has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def _cause_in_forked_worker(frame: FrameType) -> str:
    """From Python 3.12 on, multiprocessing runs the exit handlers itself, with the status known."""
    launching = frame.f_globals.get("__name__", "").startswith("multiprocessing.")
    status = frame.f_locals.get("code") if launching else None
    return f"SystemExit: the process exited with status {status}" if status else ""


def close_at_exit(close: Callable[[str | None], None]) -> Callable[[], None]:
    """Has `close(crash_cause)` called when the process exits, with None after a `sys.exit`, whose
    status Python keeps from its exit handlers. Returns what cancels that."""
    program = _frame_of_the_program()

    def at_exit() -> None:
        cause = crash_cause(sys.exc_info()[1] or _last_unhandled())
        caller = sys._getframe().f_back
        if cause or (caller is None and (program is None or _has_returned(program))):
            close(cause)
        else:
            close(None if caller is None else _cause_in_forked_worker(caller))

    atexit.register(at_exit)
    # Before Python 3.13, a forked multiprocessing.Process leaves without running atexit.
    workers = sys.modules.get("multiprocessing.util")
    finalizer = workers.Finalize(None, at_exit, exitpriority=0) if workers else None

    def cancel() -> None:
        atexit.unregister(at_exit)
        if finalizer is not None:
            finalizer.cancel()

    return cancel
