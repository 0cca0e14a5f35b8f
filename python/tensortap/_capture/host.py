"""What the C++ Recorder needs from the Python process around it."""

import os
import sys
import warnings
from pathlib import Path

from tensortap import _recorder_ext
from tensortap._errors import CaptureWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def writer_program() -> bytes:
    return os.fsencode(Path(_recorder_ext.__file__).parent / "bin" / "tensortap-writer")


def rank_and_world_size() -> tuple[int, int] | tuple[None, None]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None, None


def warn(message: str) -> None:
    """Warns at the user's line. Where warnings are errors, it is shown instead of raised."""
    libraries: tuple[str, ...] = (_PACKAGE + os.sep,)
    if (torch := sys.modules.get("torch")) is not None and torch.__file__:
        libraries += (os.path.dirname(torch.__file__) + os.sep,)
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(libraries):
        frame, level = frame.f_back, level + 1
    try:
        warnings.warn(message, CaptureWarning, stacklevel=level)
    except CaptureWarning as warning:
        warnings.showwarning(warning, CaptureWarning, frame.f_code.co_filename, frame.f_lineno)


def ask(question: str) -> str | None:
    if sys.stdin is None or sys.stdin.closed or not sys.stdin.isatty():
        return None
    print(question, end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    return answer.strip() if answer else None
